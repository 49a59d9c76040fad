#pragma once

#include <memory>
#include <string_view>
#include <unordered_map>

#include "text/tokenizer_spec.hpp"

namespace besra {

using TokenIds = std::vector<std::int32_t>;
/// Its keys are views of a TokenizerSpec's strings.
using Vocabulary = std::unordered_map<std::string_view, std::int32_t>;

/// Splits normalised text into words, and those into the tokens of a vocabulary.
class Subwords {
 public:
  virtual ~Subwords() = default;
  virtual void append_ids(std::u32string_view text, TokenIds& ids) const = 0;
};

// Both refer to their arguments for as long as they live.
std::unique_ptr<Subwords> make_clip_bpe(const TokenizerSpec& spec, const Vocabulary& vocabulary);
std::unique_ptr<Subwords> make_word_piece(const TokenizerSpec& spec, const Vocabulary& vocabulary);

}  // namespace besra
