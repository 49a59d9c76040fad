#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace besra {

struct TokenizerSpec;

/// Turns text into token ids as Hugging Face's tokenizers do: CLIP's byte-level BPE, or BERT's
/// WordPiece. It never changes, so threads may share one, and copies are cheap.
class Tokenizer {
 public:
  /// Throws kInvalidData if the parts of `spec` do not fit together.
  explicit Tokenizer(TokenizerSpec spec);

  /// The ids of `text` between the start and the end token, neither cut nor padded.
  /// Throws kInvalidArgument unless `text` is UTF-8.
  std::vector<std::int32_t> encode(std::string_view text) const;

  /// The id of a token as the vocabulary spells it, such as "[SEP]" or "dog</w>".
  std::optional<std::int32_t> id_of(std::string_view token) const;
  std::int32_t pad_id() const;
  /// The most ids that the model takes, or 0 if its files do not say.
  int max_length() const;
  bool is_word_piece() const;

  /// For engine files.
  std::string serialize() const;
  static Tokenizer deserialize(std::string_view text);

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace besra
