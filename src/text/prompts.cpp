#include "text/prompts.hpp"

#include "core/encoding.hpp"
#include "core/text.hpp"

namespace besra {

void check_prompt(std::string_view prompt) {
  constexpr ErrorCode kWrong = ErrorCode::kInvalidArgument;
  require(!trim(prompt).empty(), kWrong, "a prompt cannot be empty");
  require(std::ssize(prompt) <= kMostPromptBytes, kWrong,
          "a prompt of {} bytes is past the limit of {}", prompt.size(), kMostPromptBytes);
  require(is_utf8(prompt) && prompt.find('\0') == prompt.npos, kWrong,
          "a prompt must be UTF-8 text");
}

void check_prompts(const Model& model, const Prompts& prompts) {
  constexpr ErrorCode kWrong = ErrorCode::kInvalidArgument;
  if (prompts.empty()) return;
  require(model.text != nullptr, kWrong,
          "the model's classes are fixed, so it takes no prompt. --classes chooses among them");
  require(takes_prompts(model) || prompts == model.text->prompts, kWrong,
          "the prompts were fixed when this file was made. To change them, build an engine from "
          "the source model without --prompt");
  require(std::ssize(prompts) <= kMostPrompts, kWrong, "{} prompts are past the limit of {}",
          prompts.size(), kMostPrompts);
  std::ranges::for_each(prompts, check_prompt);
}

}  // namespace besra
