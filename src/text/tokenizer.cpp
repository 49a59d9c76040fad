#include "text/tokenizer.hpp"

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.hpp"
#include "core/text.hpp"
#include "text/subwords.hpp"
#include "text/unicode.hpp"

namespace besra {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(AddedToken, content, id, normalized, single_word)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TokenizerSpec, kind, normalizers, added_tokens, vocabulary,
                                   unknown_token, merges, word_suffix, splits_at_markers,
                                   subword_prefix, longest_word, start_ids, end_ids, pad_id,
                                   max_length)

namespace {

// Each is far above what models have, and bounds the work for one character of text.
constexpr std::size_t kMostNormalizers = 16;
constexpr std::size_t kMostTokenBytes = 1024;

/// Finds added tokens in a text: the leftmost, and of those the longest.
class AddedTokens {
 public:
  void add(std::u32string spelling, const AddedToken& token) {
    if (spelling.empty()) return;
    lengths_[spelling[0]].insert(spelling.size());
    tokens_.emplace(std::move(spelling), &token);
  }

  /// Appends the ids of the added tokens, and calls `between` for the text around them.
  template <class Between>
  void split(std::u32string_view text, TokenIds& ids, const Between& between) const {
    std::size_t done = 0;
    for (std::size_t at = 0; at < text.size();) {
      const auto [token, length] = longest_at(text.substr(at));
      const std::size_t end = at + length;
      const bool within_word = token && token->single_word &&
                               ((at > 0 && is_word_character(text[at - 1])) ||
                                (end < text.size() && is_word_character(text[end])));
      if (token && !within_word) {
        between(text.substr(done, at - done));
        ids.push_back(token->id);
        done = end;
      }
      at = end;
    }
    between(text.substr(done));
  }

 private:
  /// Null and 1 if `text` starts with none.
  std::pair<const AddedToken*, std::size_t> longest_at(std::u32string_view text) const {
    const auto lengths = lengths_.find(text[0]);
    if (lengths == lengths_.end()) return {nullptr, 1};
    for (const std::size_t length : lengths->second) {
      const auto found = tokens_.find(std::u32string(text.substr(0, length)));
      if (found != tokens_.end()) return {found->second, found->first.size()};
    }
    return {nullptr, 1};
  }

  std::unordered_map<std::u32string, const AddedToken*> tokens_;
  std::unordered_map<char32_t, std::set<std::size_t, std::greater<>>> lengths_;  ///< By first.
};

std::u32string checked_token(const std::string& token, std::int32_t id) {
  require(id >= 0, "a token has the id {}", id);
  require(token.size() <= kMostTokenBytes, ErrorCode::kLimitExceeded,
          "token {} is past the limit of {} bytes", id, kMostTokenBytes);
  std::optional<std::u32string> points = decode_utf8(token);
  require(points.has_value(), "token {} is not UTF-8", id);
  return std::move(*points);
}

void check_steps(const TokenizerSpec& spec) {
  require(spec.normalizers.size() <= kMostNormalizers, ErrorCode::kLimitExceeded,
          "the normalizer is past the limit of {} steps", kMostNormalizers);
  // More would let each step multiply the text's length.
  require(std::ranges::count(spec.normalizers, Normalizer::kSpaceIdeographs) < 2,
          ErrorCode::kUnsupported, "the normalizer sets Chinese characters apart twice");
  const auto known = [](Normalizer step) {
    return step >= Normalizer::kNfc && step <= Normalizer::kDropNonspacingMarks;
  };
  using enum TokenizerSpec::Kind;
  require(std::ranges::all_of(spec.normalizers, known) &&
              (spec.kind == kClipBpe || spec.kind == kWordPiece),
          ErrorCode::kUnsupported, "the tokenizer has a step that this version does not know");
  require(spec.max_length >= 0 && spec.pad_id >= 0, "the tokenizer has a negative length or id");
}

}  // namespace

struct Tokenizer::State {
  TokenizerSpec spec;
  Vocabulary vocabulary;
  AddedTokens as_written;
  AddedTokens as_normalized;
  std::unique_ptr<Subwords> subwords;
};

Tokenizer::Tokenizer(TokenizerSpec spec) {
  check_steps(spec);
  const auto state = std::make_shared<State>();
  state->spec = std::move(spec);
  const TokenizerSpec& own = state->spec;
  state->vocabulary.reserve(own.vocabulary.size());
  for (const auto& [token, id] : own.vocabulary) {
    checked_token(token, id);
    state->vocabulary[token] = id;
  }
  for (const AddedToken& token : own.added_tokens) {
    std::u32string spelling = checked_token(token.content, token.id);
    if (token.normalized) {
      state->as_normalized.add(normalize(std::move(spelling), own.normalizers), token);
    } else {
      state->as_written.add(std::move(spelling), token);
    }
  }
  state->subwords = own.kind == TokenizerSpec::Kind::kClipBpe
                        ? make_clip_bpe(own, state->vocabulary)
                        : make_word_piece(own, state->vocabulary);
  state_ = state;
}

std::vector<std::int32_t> Tokenizer::encode(std::string_view text) const {
  const std::optional<std::u32string> points = decode_utf8(text);
  require(points.has_value(), ErrorCode::kInvalidArgument, "the text is not UTF-8");
  const TokenizerSpec& spec = state_->spec;
  TokenIds ids = spec.start_ids;
  state_->as_written.split(*points, ids, [&](std::u32string_view written) {
    state_->as_normalized.split(
        normalize(std::u32string(written), spec.normalizers), ids,
        [&](std::u32string_view words) { state_->subwords->append_ids(words, ids); });
  });
  ids.insert(ids.end(), spec.end_ids.begin(), spec.end_ids.end());
  return ids;
}

std::optional<std::int32_t> Tokenizer::id_of(std::string_view token) const {
  for (const AddedToken& added : state_->spec.added_tokens) {
    if (added.content == token) return added.id;
  }
  const auto found = state_->vocabulary.find(token);
  if (found == state_->vocabulary.end()) return std::nullopt;
  return found->second;
}

std::int32_t Tokenizer::pad_id() const { return state_->spec.pad_id; }
int Tokenizer::max_length() const { return state_->spec.max_length; }
bool Tokenizer::is_word_piece() const {
  return state_->spec.kind == TokenizerSpec::Kind::kWordPiece;
}

std::string Tokenizer::serialize() const { return nlohmann::json(state_->spec).dump(); }

Tokenizer Tokenizer::deserialize(std::string_view text) {
  try {
    return Tokenizer(nlohmann::json::parse(text).get<TokenizerSpec>());
  } catch (const nlohmann::json::exception& error) {
    fail(ErrorCode::kInvalidData, "the tokenizer is damaged: {}",
         printable(std::string_view(error.what()).substr(0, 200)));
  }
}

}  // namespace besra
