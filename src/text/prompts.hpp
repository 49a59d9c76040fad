#pragma once

#include <string_view>

#include "text/text_model.hpp"

namespace besra {

constexpr int kMostPrompts = 4096;
constexpr int kMostPromptBytes = 4096;

// These throw kInvalidArgument.

void check_prompt(std::string_view prompt);
/// Also that the model takes these prompts, or none if there are none. One whose prompts are fixed
/// takes those again.
void check_prompts(const Model& model, const Prompts& prompts);

}  // namespace besra
