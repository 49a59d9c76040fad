#include "formats/tokenizer/tokenizer_json.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace besra {
namespace {

[[noreturn]] void refuse_step(std::string_view part, std::string_view name) {
  fail(ErrorCode::kUnsupported,
       "the {} '{}' is not supported; only CLIP's BPE and BERT's WordPiece are", part,
       printable(name));
}

std::int32_t token_id(const Json& id) {
  return static_cast<std::int32_t>(id.integer(0, kLargestTokenId));
}

/// The steps of a part, without the Sequences that hold them in their lists `key`.
std::vector<Json> steps_of(const Json& part, const std::string& key, int depth = 0) {
  if (!part) return {};
  if (part["type"].text() != "Sequence") return {part};
  require(depth < limits::kNesting, ErrorCode::kLimitExceeded, "{} are nested past the limit of {}",
          key, limits::kNesting);
  std::vector<Json> steps;
  for (const Json& item : part[key].items()) {
    for (Json& step : steps_of(item, key, depth + 1)) steps.push_back(std::move(step));
  }
  return steps;
}

std::vector<Normalizer> read_normalizer(const Json& step, const Json& config) {
  using enum Normalizer;
  const std::string type = step["type"].text();
  if (type == "BertNormalizer") return bert_normalizers(config, step);
  constexpr std::pair<std::string_view, Normalizer> kPlain[] = {
      {"NFC", kNfc}, {"NFD", kNfd}, {"NFKC", kNfkc}, {"NFKD", kNfkd}, {"Lowercase", kLowercase}};
  for (const auto& [name, normalizer] : kPlain) {
    if (type == name) return {normalizer};
  }
  if (type == "Replace" && step["pattern"]["Regex"].text_or("") == R"(\s+)" &&
      step["content"].text() == " ") {
    return {kCollapseSpace};
  }
  refuse_step("normalizer", type);
}

/// Accepts CLIP's Split and then a ByteLevel, and nothing else.
void read_clip_words(const std::vector<Json>& steps, TokenizerSpec& spec) {
  constexpr std::string_view kMarkers = R"(<\|startoftext\|>|<\|endoftext\|>|)";
  constexpr std::string_view kWords =
      R"('s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+)";
  for (std::size_t i = 0; i < std::max<std::size_t>(steps.size(), 2); ++i) {
    const std::string type = i < steps.size() ? steps[i]["type"].text() : "none";
    if (i > 1 || type != (i == 0 ? "Split" : "ByteLevel")) refuse_step("pre_tokenizer", type);
  }
  const std::string pattern = steps[0]["pattern"]["Regex"].text_or("");
  spec.splits_at_markers = pattern.starts_with(kMarkers);
  if (pattern.substr(spec.splits_at_markers ? kMarkers.size() : 0) != kWords ||
      steps[0]["behavior"].text() != "Removed" || !steps[0]["invert"].flag()) {
    refuse_step("pre_tokenizer", "Split by " + pattern.substr(0, 200));
  }
  if (steps[1]["add_prefix_space"].flag()) {
    refuse_step("pre_tokenizer", "ByteLevel with add_prefix_space");
  }
  if (spec.splits_at_markers && !steps[1]["use_regex"].flag_or(true)) {
    refuse_step("pre_tokenizer", "ByteLevel without use_regex");
  }
}

void read_bpe(const Json& model, TokenizerSpec& spec) {
  for (const std::string key : {"fuse_unk", "byte_fallback", "ignore_merges"}) {
    if (model[key].flag_or(false)) refuse_step("model", "BPE with " + key);
  }
  if (model["dropout"] && model["dropout"].number() != 0) refuse_step("model", "BPE with dropout");
  if (!model["continuing_subword_prefix"].text_or("").empty()) {
    refuse_step("model", "BPE with continuing_subword_prefix");
  }
  spec.word_suffix = model["end_of_word_suffix"].text_or("");
  for (const Json& merge : model["merges"].items()) {
    if (!merge.is_array()) {
      spec.merges.push_back(read_merge(merge.text()));
      continue;
    }
    const std::vector<Json> pair = merge.items();
    require(pair.size() == 2, "model.merges[{}] must hold two tokens", spec.merges.size());
    spec.merges.emplace_back(pair[0].text(), pair[1].text());
  }
}

void read_word_piece(const Json& model, const std::vector<Json>& steps, TokenizerSpec& spec) {
  if (steps.empty()) refuse_step("pre_tokenizer", "none");
  for (const Json& step : steps) {
    if (step["type"].text() != "BertPreTokenizer")
      refuse_step("pre_tokenizer", step["type"].text());
  }
  spec.kind = TokenizerSpec::Kind::kWordPiece;
  spec.subword_prefix = model["continuing_subword_prefix"].text();
  spec.longest_word = token_id(model["max_input_chars_per_word"]);
}

void read_post_processor(const Json& step, TokenizerSpec& spec) {
  const std::string type = step["type"].text();
  std::vector<std::int32_t> start;
  if (type == "RobertaProcessing" || type == "BertProcessing") {
    const auto id = [&](const std::string& key) {
      const std::vector<Json> pair = step[key].items();
      require(pair.size() == 2, "post_processor.{} must hold a token and its id", key);
      return token_id(pair[1]);
    };
    start.push_back(id("cls"));
    spec.end_ids.push_back(id("sep"));
  } else if (type == "TemplateProcessing") {
    int texts = 0;
    for (const Json& piece : step["single"].items()) {
      const Json& content = piece[piece["Sequence"] ? "Sequence" : "SpecialToken"];
      if (content["type_id"] && token_id(content["type_id"]) != 0) {
        refuse_step("post_processor", "TemplateProcessing with a type_id");
      }
      if (piece["Sequence"]) {
        ++texts;
        continue;
      }
      for (const Json& id : step["special_tokens"][content["id"].text()]["ids"].items()) {
        (texts == 0 ? start : spec.end_ids).push_back(token_id(id));
      }
    }
    require(texts == 1, "post_processor.single must hold the text once");
  } else if (type != "ByteLevel") {  // That one only trims offsets.
    refuse_step("post_processor", type);
  }
  spec.start_ids.insert(spec.start_ids.begin(), start.begin(), start.end());
}

}  // namespace

TokenizerSpec read_tokenizer_json(const Json& document, const Json& config) {
  TokenizerSpec spec;
  const Json model = document["model"];
  // Files from before 2021 do not name their model.
  const std::string type = model["type"].text_or(model["merges"]                     ? "BPE"
                                                 : model["max_input_chars_per_word"] ? "WordPiece"
                                                                                     : "unnamed");
  const std::vector<Json> splitters = steps_of(document["pre_tokenizer"], "pretokenizers");
  if (type == "BPE") {
    read_clip_words(splitters, spec);
    read_bpe(model, spec);
  } else if (type == "WordPiece") {
    read_word_piece(model, splitters, spec);
  } else {
    refuse_step("model", type);
  }
  spec.vocabulary = read_vocabulary(model["vocab"]);
  spec.unknown_token = model["unk_token"].text_or("");
  for (const Json& step : steps_of(document["normalizer"], "normalizers")) {
    for (const Normalizer part : read_normalizer(step, config)) spec.normalizers.push_back(part);
  }
  for (const Json& step : steps_of(document["post_processor"], "processors")) {
    read_post_processor(step, spec);
  }
  if (document["padding"]) spec.pad_id = token_id(document["padding"]["pad_id"]);
  return spec;
}

std::vector<std::pair<std::string, std::int32_t>> read_vocabulary(const Json& tokens) {
  std::vector<std::pair<std::string, std::int32_t>> vocabulary;
  for (const std::string& token : tokens.keys()) {
    vocabulary.emplace_back(token, token_id(tokens[token]));
  }
  return vocabulary;
}

std::pair<std::string, std::string> read_merge(std::string_view line) {
  const std::vector<std::string_view> pair = split(line, ' ');
  if (pair.size() != 2) {
    fail(ErrorCode::kInvalidData, "the merge '{}' is not two tokens with a blank between them",
         printable(line.substr(0, 200)));
  }
  return {std::string(pair[0]), std::string(pair[1])};
}

std::vector<Normalizer> bert_normalizers(const Json& config, const Json& normalizer) {
  const auto setting = [&](const char* key, const char* own_key, bool absent) {
    return config[key].flag_or(normalizer[own_key].flag_or(absent));
  };
  using enum Normalizer;
  std::vector<Normalizer> steps;
  if (normalizer["clean_text"].flag_or(true)) steps.push_back(kDropControls);
  if (setting("tokenize_chinese_chars", "handle_chinese_chars", true)) {
    steps.push_back(kSpaceIdeographs);
  }
  const bool lowers = setting("do_lower_case", "lowercase", true);
  if (setting("strip_accents", "strip_accents", lowers)) {
    steps.push_back(kNfd);
    steps.push_back(kDropNonspacingMarks);
  }
  if (lowers) steps.push_back(kLowercase);
  return steps;
}

}  // namespace besra
