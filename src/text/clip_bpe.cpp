// CLIP's tokenizer: a pattern splits text into words, and byte-pair encoding joins a word's bytes.

#include <algorithm>
#include <array>
#include <queue>

#include "core/error.hpp"
#include "core/text.hpp"
#include "text/subwords.hpp"
#include "text/unicode.hpp"

namespace besra {
namespace {

constexpr std::int32_t kNoToken = -1;

/// The length of the match at the start of `text`, which is not white space, of
/// 's|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+
std::size_t word_length(std::u32string_view text) {
  for (const std::u32string_view ending : {U"'s", U"'t", U"'re", U"'ve", U"'m", U"'ll", U"'d"}) {
    if (text.starts_with(ending)) return ending.size();
  }
  if (is_number(text[0])) return 1;
  const auto is_other = [](char32_t c) { return !is_space(c) && !is_letter(c) && !is_number(c); };
  const auto end = is_letter(text[0]) ? std::ranges::find_if_not(text, is_letter)
                                      : std::ranges::find_if_not(text, is_other);
  return end - text.begin();
}

std::size_t marker_length(std::u32string_view text) {
  for (const std::u32string_view marker : {U"<|startoftext|>", U"<|endoftext|>"}) {
    if (text.starts_with(marker)) return marker.size();
  }
  return 0;
}

class ClipBpe final : public Subwords {
 public:
  ClipBpe(const TokenizerSpec& spec, const Vocabulary& vocabulary)
      : splits_at_markers_(spec.splits_at_markers) {
    const auto id_or = [&](const std::string& token, std::int32_t absent) {
      const auto found = vocabulary.find(token);
      return found == vocabulary.end() ? absent : found->second;
    };
    const auto id = [&](const std::string& token, std::string_view user) {
      const std::int32_t found = id_or(token, kNoToken);
      if (found == kNoToken) {
        fail(ErrorCode::kInvalidData, "the vocabulary lacks '{}', {}", printable(token), user);
      }
      return found;
    };
    const std::int32_t unknown =
        spec.unknown_token.empty() ? kNoToken : id(spec.unknown_token, "the unknown token");
    // A vocabulary spells a visible byte as in Latin-1, and numbers the others from U+0100.
    char32_t stand_in = 0x100;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      const std::string token = encode_utf8(std::u32string(1, visible ? byte : stand_in++));
      inner_bytes_[byte] = id_or(token, unknown);
      last_bytes_[byte] = id_or(token + spec.word_suffix, unknown);
    }
    constexpr std::string_view kUser = "which a merge needs";
    merges_.reserve(spec.merges.size());
    int rank = 0;
    for (const auto& [left, right] : spec.merges) {
      merges_[pair_key(id(left, kUser), id(right, kUser))] = {rank++, id(left + right, kUser)};
    }
  }

  void append_ids(std::u32string_view text, TokenIds& ids) const override {
    while (!text.empty()) {
      std::size_t length = 1;
      if (const std::size_t marker = splits_at_markers_ ? marker_length(text) : 0) {
        // The byte-level step has a pattern of its own, which cuts the brackets off.
        length = marker;
        append_word(U"<|", ids);
        append_word(text.substr(2, marker - 4), ids);
        append_word(U"|>", ids);
      } else if (!is_space(text[0])) {
        length = word_length(text);
        append_word(text.substr(0, length), ids);
      }
      text.remove_prefix(length);
    }
  }

 private:
  struct Merge {
    int rank;
    std::int32_t id;
  };
  /// A link in the list of a word's tokens. One that was merged into its left has kNoToken.
  struct Symbol {
    std::int32_t id;
    std::ptrdiff_t before;
    std::ptrdiff_t after;
  };

  static std::uint64_t pair_key(std::int32_t left, std::int32_t right) {
    return std::uint64_t{static_cast<std::uint32_t>(left)} << 32 |
           static_cast<std::uint32_t>(right);
  }

  const Merge* merge_at(const std::vector<Symbol>& symbols, std::ptrdiff_t left) const {
    if (left < 0 || symbols[left].after == std::ssize(symbols)) return nullptr;
    const auto found = merges_.find(pair_key(symbols[left].id, symbols[symbols[left].after].id));
    return found == merges_.end() ? nullptr : &found->second;
  }

  /// Merges the pair of the lowest rank, and of those the leftmost, until none is left.
  void append_word(std::u32string_view word, TokenIds& ids) const {
    const std::string bytes = encode_utf8(word);
    std::vector<Symbol> symbols;
    for (std::size_t i = 0; i < bytes.size(); ++i) {
      const auto& table = i + 1 < bytes.size() ? inner_bytes_ : last_bytes_;
      const std::int32_t id = table[static_cast<unsigned char>(bytes[i])];
      if (id != kNoToken) symbols.push_back({id, std::ssize(symbols) - 1, std::ssize(symbols) + 1});
    }
    using Candidate = std::pair<int, std::ptrdiff_t>;
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
    const auto offer = [&](std::ptrdiff_t left) {
      if (const Merge* merge = merge_at(symbols, left)) queue.emplace(merge->rank, left);
    };
    for (std::ptrdiff_t i = 0; i < std::ssize(symbols); ++i) offer(i);
    while (!queue.empty()) {
      const auto [rank, left] = queue.top();
      queue.pop();
      const Merge* merge = merge_at(symbols, left);
      if (!merge || merge->rank != rank) continue;  // Another merge took one of the two.
      Symbol& right = symbols[symbols[left].after];
      right.id = kNoToken;
      symbols[left].id = merge->id;
      symbols[left].after = right.after;
      if (right.after < std::ssize(symbols)) symbols[right.after].before = left;
      offer(symbols[left].before);
      offer(left);
    }
    for (const Symbol& symbol : symbols) {
      if (symbol.id != kNoToken) ids.push_back(symbol.id);
    }
  }

  bool splits_at_markers_;
  std::array<std::int32_t, 256> inner_bytes_{};
  std::array<std::int32_t, 256> last_bytes_{};
  std::unordered_map<std::uint64_t, Merge> merges_;
};

}  // namespace

std::unique_ptr<Subwords> make_clip_bpe(const TokenizerSpec& spec, const Vocabulary& vocabulary) {
  return std::make_unique<ClipBpe>(spec, vocabulary);
}

}  // namespace besra
