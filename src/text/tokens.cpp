#include "text/tokens.hpp"

#include <numeric>

#include "core/text.hpp"
#include "text/prompts.hpp"
#include "text/text_inputs.hpp"
#include "text/tokenizer.hpp"

namespace besra {
namespace {

using Ids = std::vector<int64_t>;

constexpr int64_t kClipContext = 77;
constexpr int64_t kCaptionTokens = 256;
/// Rows are padded to a multiple of this, so that most sets of prompts share their plans.
constexpr int64_t kRowStep = 16;
/// No text encoder is near this, and the mask of a caption grows with its square.
constexpr int64_t kMostTokens = 4096;

Ids ids_of(const Tokenizer& tokenizer, std::string_view text) {
  const auto ids = tokenizer.encode(text);
  return {ids.begin(), ids.end()};
}

const TensorInfo& ids_input(const Network& network) {
  const TensorInfo* input = find_text_input(network, TextInput::kIds);
  require(input != nullptr, ErrorCode::kUnsupported, "the text encoder takes no token ids");
  return *input;
}

int64_t most_tokens(const TensorInfo& ids, const TextModel& text, int64_t usual) {
  const int64_t most = ids.shape.back() > 0  ? ids.shape.back()
                       : text.max_tokens > 0 ? text.max_tokens
                                             : usual;
  require(most <= kMostTokens, ErrorCode::kLimitExceeded,
          "the text encoder takes {} tokens, which is past the limit of {}", most, kMostTokens);
  return most;
}

void check_vocabulary(const Network& network, const Ids& ids) {
  const int64_t size = vocabulary_of(network);
  const int64_t largest = std::ranges::max(ids);
  require(size == 0 || largest < size, ErrorCode::kInvalidArgument,
          "the tokenizer is another model's: it gives the id {}, but the model has {} tokens. Name "
          "the right one with --text-model",
          largest, size);
}

/// What the inputs hold, each with [rows, length] elements but for `phrases`.
struct TokenTable {
  int64_t rows = 0;
  int64_t length = 0;
  Ids ids, mask, positions;
  Ids phrases;  ///< For a caption: a number that the tokens of a phrase share.

  void add_row(Ids row, int64_t pad) {
    mask.insert(mask.end(), row.size(), 1);
    mask.resize(++rows * length, 0);
    row.resize(length, pad);
    ids.insert(ids.end(), row.begin(), row.end());
  }

  Tensor tensor_for(const TensorInfo& input, TextInput kind) const {
    if (kind == TextInput::kPhraseMask && !phrases.empty()) {
      Ids pairs;
      for (const int64_t a : phrases) {
        for (const int64_t b : phrases) pairs.push_back(a == b ? 1 : 0);
      }
      return make_tensor({1, length, length}, pairs);
    }
    require(kind != TextInput::kEmbeddings, ErrorCode::kUnsupported,
            "the network takes both token ids and the embeddings '{}'", printable(input.name));
    Shape shape{rows, length};
    if (input.shape.size() == 3) shape.insert(shape.begin(), 1);
    if (kind == TextInput::kTypes) return {DType::kI64, shape};
    return make_tensor(shape, kind == TextInput::kIds         ? ids
                              : kind == TextInput::kPositions ? positions
                                                              : mask);
  }

  std::vector<Tensor> inputs_of(const Network& network) const {
    check_vocabulary(network, ids);
    std::vector<Tensor> inputs;
    for (const TensorInfo& input : network.inputs) {
      if (const auto kind = text_input_of(input))
        inputs.push_back(tensor_for(input, *kind).to(input.dtype));
    }
    return inputs;
  }
};

/// As Grounding DINO marks them: a phrase runs up to and with its full stop or question mark, and
/// the special tokens and the padding each stand alone.
void mark_phrases(TokenTable& table, int64_t used, const Ids& separators) {
  table.positions.assign(table.length, 0);
  table.phrases.resize(table.length);
  std::iota(table.phrases.begin(), table.phrases.end(), 0);
  for (int64_t at = 1, start = 1; at + 1 < used; ++at) {
    table.phrases[at] = start;
    table.positions[at] = at - start;
    if (std::ranges::count(separators, table.ids[at]) > 0) start = at + 1;
  }
}

}  // namespace

bool takes_caption(const TextModel& text) {
  return !text.encoder && text.tokenizer && text.tokenizer->is_word_piece();
}

int64_t slots_of(const TensorInfo& input) { return std::max<int64_t>(input.shape.end()[-2], 0); }

Prompts in_slots(Prompts prompts, int64_t slots) {
  if (slots == 0) return prompts;
  require(slots <= kMostPrompts, ErrorCode::kLimitExceeded,
          "the network is fixed at {} prompts, which is past the limit of {}", slots, kMostPrompts);
  require(std::ssize(prompts) <= slots, ErrorCode::kInvalidArgument,
          "the model was exported for at most {} prompts, so it cannot take {}", slots,
          prompts.size());
  prompts.resize(slots, std::string(prompts.front()));
  return prompts;
}

Tokens tokens_in_rows(const Network& network, const TextModel& text, const Prompts& prompts) {
  const Tokenizer& tokenizer = *text.tokenizer;
  const TensorInfo& input = ids_input(network);
  require(tokenizer.is_word_piece() || find_text_input(network, TextInput::kTypes) == nullptr,
          ErrorCode::kInvalidArgument,
          "the model takes BERT's tokens, but the tokenizer is CLIP's. Name the right one with "
          "--text-model");
  const int64_t own_limit = tokenizer.max_length();
  const int64_t most = most_tokens(input, text, own_limit > 0 ? own_limit : kClipContext);
  std::vector<Ids> rows;
  int64_t longest = 0;
  for (const std::string& prompt : in_slots(prompts, slots_of(input))) {
    const int64_t count = std::ssize(rows.emplace_back(ids_of(tokenizer, prompt)));
    require(count <= most, ErrorCode::kInvalidArgument,
            "the prompt '{}' has {} tokens with its start and end, but the model takes at most {}",
            printable(prompt), count, most);
    require(count > 2, ErrorCode::kInvalidArgument, "the prompt '{}' has no words",
            printable(prompt));
    longest = std::max(longest, count);
  }
  // An encoder without a mask sees the padding, so that is as in OpenAI's and Apple's own code.
  const bool has_mask = find_text_input(network, TextInput::kMask) != nullptr;
  const bool is_free = has_mask && input.shape.back() < 0;
  TokenTable table{.length = is_free ? std::min(round_up(longest, kRowStep), most) : most};
  for (Ids& row : rows) {
    table.add_row(std::move(row), has_mask ? tokenizer.pad_id() : 0);
    for (int64_t at = 0; at < table.length; ++at) table.positions.push_back(at);
  }
  return {table.inputs_of(network)};
}

Tokens tokens_in_caption(const Network& network, const TextModel& text, const Prompts& prompts) {
  const Tokenizer& tokenizer = *text.tokenizer;
  const TensorInfo& input = ids_input(network);
  const Ids marks = ids_of(tokenizer, ". ?");
  require(marks.size() == 4, "the tokenizer does not make one token of each punctuation mark");
  const int64_t full_stop = marks[1];
  Ids caption{marks.front()};
  TokenPlaces places;
  std::size_t longest = 0;
  for (const std::string& prompt : prompts) {
    Ids words = ids_of(tokenizer, lowercase(prompt));
    words = Ids(words.begin() + 1, words.end() - 1);
    while (!words.empty() && words.back() == full_stop) words.pop_back();
    require(!words.empty(), ErrorCode::kInvalidArgument, "the prompt '{}' has no words",
            printable(prompt));
    Ids& own = places.emplace_back(words.size());
    std::iota(own.begin(), own.end(), std::ssize(caption));
    longest = std::max(longest, words.size());
    caption.insert(caption.end(), words.begin(), words.end());
    caption.push_back(full_stop);
  }
  caption.push_back(marks.back());

  const int64_t used = std::ssize(caption);
  const int64_t most = most_tokens(input, text, kCaptionTokens);
  require(used <= most, ErrorCode::kInvalidArgument,
          "the prompts come to {} tokens together, but the model takes at most {}", used, most);
  TokenTable table{.length = input.shape.back() > 0 ? most : used};
  table.add_row(std::move(caption), tokenizer.pad_id());
  mark_phrases(table, used, {full_stop, marks[2]});
  for (Ids& own : places) own.resize(longest, int64_t{own.front()});
  return {table.inputs_of(network), std::move(places)};
}

}  // namespace besra
