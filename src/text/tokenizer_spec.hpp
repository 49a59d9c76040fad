#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace besra {

/// One step of normalisation. Engine files hold these numbers.
enum class Normalizer {
  kNfc,
  kNfd,
  kNfkc,
  kNfkd,
  kLowercase,
  kCollapseSpace,       ///< A run of white space becomes one blank.
  kDropControls,        ///< BERT's clean_text, which also makes all white space blanks.
  kSpaceIdeographs,     ///< Each Chinese character becomes a word.
  kDropNonspacingMarks  ///< After kNfd, this strips accents.
};

/// A token that is found in the text as a whole, before the text is split into words.
struct AddedToken {
  std::string content;
  std::int32_t id = 0;
  bool normalized = false;   ///< It is looked for after normalisation, and not before.
  bool single_word = false;  ///< It does not count within a word.
};

/// A tokenizer as plain data.
struct TokenizerSpec {
  /// How text is split into words, and words into tokens. Engine files hold these numbers.
  enum class Kind { kClipBpe, kWordPiece };

  Kind kind = Kind::kClipBpe;
  std::vector<Normalizer> normalizers;
  std::vector<AddedToken> added_tokens;
  std::vector<std::pair<std::string, std::int32_t>> vocabulary;
  std::string unknown_token;  ///< If empty, BPE leaves out what it does not know.

  std::vector<std::pair<std::string, std::string>> merges;  ///< BPE's, the most urgent first.
  std::string word_suffix;                                  ///< BPE's mark for the end of a word.
  /// CLIP's pattern ends a word after "<|startoftext|>" and "<|endoftext|>". Older files' does not.
  bool splits_at_markers = true;

  std::string subword_prefix;  ///< WordPiece's mark for all but the first piece of a word.
  int longest_word = 100;      ///< In characters. To WordPiece, a longer word is unknown.

  std::vector<std::int32_t> start_ids;
  std::vector<std::int32_t> end_ids;
  std::int32_t pad_id = 0;
  int max_length = 0;
};

}  // namespace besra
