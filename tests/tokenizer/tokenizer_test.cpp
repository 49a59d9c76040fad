// The vocabularies are small enough to work the ids out by hand. tests/oracles/tokenizer.py
// compares real ones with Transformers.

#include <gmock/gmock.h>

#include "formats/tokenizer/tokenizer_files.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

using test::TempFolder;
using testing::ElementsAre;
using Ids = std::vector<std::int32_t>;

constexpr std::string_view kClipVocabulary = R"({"!": 0, "a": 1, "d": 2, "o": 3, "g": 4, "'": 5,
    "Ã": 6, "!</w>": 7, "a</w>": 8, "g</w>": 9, "s</w>": 10, "1</w>": 11, "©</w>": 12, "do": 13,
    "dog</w>": 14, "'s</w>": 15, "aa": 16, "og</w>": 17, "<|startoftext|>": 18,
    "<|endoftext|>": 19})";
constexpr std::string_view kClipMerges = "#version: 0.2\nd o\no g</w>\ndo g</w>\n' s</w>\na a\n";

Tokenizer clip(std::string_view config = "{}", std::string_view merges = kClipMerges) {
  const TempFolder folder;
  folder.write("vocab.json", kClipVocabulary);
  folder.write("merges.txt", merges);
  folder.write("tokenizer_config.json", config);
  return read_tokenizer(folder.path()).value();
}

Tokenizer bert(std::string_view config = "{}") {
  const TempFolder folder;
  folder.write(
      "vocab.txt",
      "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ncafe\ncaf\n##e\n##s\n##\xC3\xA9\n.\n狗\nCafe\n");
  folder.write("tokenizer_config.json", config);
  return read_tokenizer(folder.path()).value();
}

/// CLIP's tokenizer.json, with `from` replaced by `to`.
Tokenizer clip_json(std::string_view from = {}, std::string_view to = {}) {
  std::string text = R"({
    "added_tokens": [{"id": 19, "content": "<|endoftext|>", "normalized": false, "special": true},
                     {"id": 20, "content": "Go", "normalized": true, "single_word": true}],
    "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"},
      {"type": "Replace", "pattern": {"Regex": "\\s+"}, "content": " "}, {"type": "Lowercase"}]},
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "Split", "behavior": "Removed", "invert": true, "pattern":
        {"Regex": "'s|'t|'re|'ve|'m|'ll|'d|[\\p{L}]+|[\\p{N}]|[^\\s\\p{L}\\p{N}]+"}},
      {"type": "ByteLevel", "add_prefix_space": false}]},
    "post_processor": {"type": "RobertaProcessing", "cls": ["", 18], "sep": ["", 19]},
    "model": {"type": "BPE", "dropout": null, "unk_token": "<|endoftext|>",
      "end_of_word_suffix": "</w>", "merges": [["d", "o"], "do g</w>"], "vocab": )";
  text += std::string(kClipVocabulary) + "}}";
  text.replace(text.find(from), from.size(), to);
  const TempFolder folder;
  folder.write("tokenizer.json", text);
  return read_tokenizer(folder.path()).value();
}

TEST(ClipTokenizer, SplitsWordsEndingsAndDigits) {
  EXPECT_THAT(clip().encode(" A\t DOG's11 "), ElementsAre(18, 8, 14, 15, 11, 11, 19));
  EXPECT_THAT(clip().encode(""), ElementsAre(18, 19));
}

TEST(ClipTokenizer, MergesByRankAndThenFromTheLeft) {
  EXPECT_THAT(clip("{}", "o g</w>\nd o\ndo g</w>").encode("dog"), ElementsAre(18, 2, 17, 19));
  EXPECT_THAT(clip().encode("aaaa"), ElementsAre(18, 16, 1, 8, 19));
}

TEST(ClipTokenizer, SpellsComposedCharactersInBytes) {
  for (const char* text : {"\u00E9", "\u00C9", "E\u0301"}) {
    EXPECT_THAT(clip().encode(text), ElementsAre(18, 6, 12, 19)) << text;
  }
}

TEST(ClipTokenizer, CutsThePadTokenOutOfWords) {
  EXPECT_THAT(clip().encode("dog!"), ElementsAre(18, 14, 7, 19));
  EXPECT_EQ(clip().pad_id(), 19);
  const Tokenizer owl = clip(R"({"pad_token": "!", "model_max_length": 16})");
  EXPECT_THAT(owl.encode("dog!!a"), ElementsAre(18, 14, 0, 0, 8, 19));
  EXPECT_EQ(owl.pad_id(), 0);
  EXPECT_EQ(owl.max_length(), 16);
}

TEST(ClipTokenizer, TakesALongWord) {
  Ids expected(100'002, 16);
  expected.front() = 18;
  expected.back() = 8;
  expected.push_back(19);
  EXPECT_EQ(clip().encode(std::string(200'001, 'a')), expected);
}

TEST(ClipTokenizer, ReadsTokenizerJsonWithItsAddedTokens) {
  EXPECT_THAT(clip_json().encode("GO dog<|endoftext|>agog"),
              ElementsAre(18, 20, 14, 19, 1, 4, 3, 9, 19));
}

TEST(WordPiece, TakesTheLongestPiecesOrNone) {
  EXPECT_THAT(bert().encode("Caf\u00E9s.cafex\u200B 狗狗[SEP]"),
              ElementsAre(2, 5, 8, 10, 1, 11, 11, 3, 3));
  EXPECT_EQ(bert().encode("caf" + std::string(97, 's')).size(), 100);
  EXPECT_THAT(bert().encode("caf" + std::string(98, 's')), ElementsAre(2, 1, 3));
}

TEST(WordPiece, FollowsItsConfig) {
  const Tokenizer cased = bert(R"({"do_lower_case": false, "model_max_length": 1e30,
                                   "additional_special_tokens": ["<new>"]})");
  EXPECT_THAT(cased.encode("Cafe caf\u00E9<new>"), ElementsAre(2, 12, 6, 9, 13, 3));
  EXPECT_EQ(cased.max_length(), 0);
  EXPECT_EQ(cased.id_of("<new>"), 13);
  EXPECT_EQ(cased.id_of("dog"), std::nullopt);
}

TEST(Tokenizer, ComesBackFromItsSerialization) {
  for (const Tokenizer& original : {clip(R"({"pad_token": "!"})"), clip_json(), bert()}) {
    const std::string stored = original.serialize();
    const Tokenizer copy = Tokenizer::deserialize(stored);
    EXPECT_EQ(copy.encode("Go, dog! Caf\u00E9s"), original.encode("Go, dog! Caf\u00E9s"));
    EXPECT_EQ(copy.pad_id(), original.pad_id());
    EXPECT_THAT([&] { Tokenizer::deserialize(stored.substr(0, 99)); }, test::fails_with("damaged"));
  }
}

TEST(Tokenizer, RefusesAStepThatItLacksByName) {
  for (const auto& [from, to, name] : std::vector<std::array<const char*, 3>>{
           {"NFC", "Precompiled", "normalizer 'Precompiled'"},
           {"ByteLevel", "Metaspace", "pre_tokenizer 'Metaspace'"},
           {"'s|", "", "Split by 't|"},
           {"\"BPE", "\"Unigram", "model 'Unigram'"},
           {"null", "0.1", "BPE with dropout"},
           {"Roberta", "Other", "post_processor 'OtherProcessing'"}}) {
    EXPECT_THAT(std::bind(clip_json, from, to), test::fails_with(name));
  }
}

TEST(Tokenizer, SaysWhatIsWrongWithItsFilesOrItsText) {
  EXPECT_THAT([] { clip("{}", "d o\ndog\n"); }, test::fails_with("merges.txt:2: the merge 'dog'"));
  EXPECT_THAT([] { clip("{}", ""); }, test::fails_with("merges.txt: is empty"));
  EXPECT_THAT([] { clip("{}", "g o\n"); }, test::fails_with("the vocabulary lacks 'go'"));
  EXPECT_THAT([] { clip(R"({"tokenizer_class": "GPT2Tokenizer"})"); }, test::fails_with("GPT2"));
  EXPECT_THAT([] { clip().encode("caf\xE9"); }, test::fails_with("not UTF-8"));
  EXPECT_FALSE(read_tokenizer(TempFolder().path()).has_value());
}

}  // namespace
}  // namespace besra
