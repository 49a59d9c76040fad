// BERT's tokenizer: words end at white space and punctuation, and are cut into their longest
// pieces.

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"
#include "text/subwords.hpp"
#include "text/unicode.hpp"

namespace besra {
namespace {

class WordPiece final : public Subwords {
 public:
  WordPiece(const TokenizerSpec& spec, const Vocabulary& vocabulary)
      : spec_(spec), vocabulary_(vocabulary) {
    const auto unknown = vocabulary.find(spec.unknown_token);
    require(unknown != vocabulary.end(), "the vocabulary lacks '{}', the unknown token",
            printable(spec.unknown_token));
    unknown_ = unknown->second;
    for (const auto& entry : vocabulary) longest_ = std::max(longest_, entry.first.size());
  }

  void append_ids(std::u32string_view text, TokenIds& ids) const override {
    const auto ends_word = [](char32_t c) { return is_space(c) || is_punctuation(c); };
    while (!text.empty()) {
      const std::size_t length =
          std::max<std::size_t>(std::ranges::find_if(text, ends_word) - text.begin(), 1);
      const std::size_t before = ids.size();
      if (!is_space(text[0]) && !append_pieces(text.substr(0, length), ids)) {
        ids.resize(before);
        ids.push_back(unknown_);
      }
      text.remove_prefix(length);
    }
  }

 private:
  /// False if the vocabulary cannot spell all of `word`.
  bool append_pieces(std::u32string_view word, TokenIds& ids) const {
    if (std::ssize(word) > spec_.longest_word) return false;
    const std::string bytes = encode_utf8(word);
    for (std::size_t start = 0; start < bytes.size();) {
      // A piece that is cut within a character is not UTF-8, so it is in no vocabulary.
      std::string piece = (start > 0 ? spec_.subword_prefix : "") + bytes.substr(start, longest_);
      std::size_t length = std::min(longest_, bytes.size() - start);
      for (; length > 0 && !vocabulary_.contains(piece); --length) piece.pop_back();
      if (length == 0) return false;
      ids.push_back(vocabulary_.at(piece));
      start += length;
    }
    return true;
  }

  const TokenizerSpec& spec_;
  const Vocabulary& vocabulary_;
  std::int32_t unknown_ = 0;
  std::size_t longest_ = 0;  ///< The bytes of the longest token.
};

}  // namespace

std::unique_ptr<Subwords> make_word_piece(const TokenizerSpec& spec, const Vocabulary& vocabulary) {
  return std::make_unique<WordPiece>(spec, vocabulary);
}

}  // namespace besra
