#include "formats/tokenizer/tokenizer_files.hpp"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>
#include <unordered_map>

#include "core/error.hpp"
#include "core/text.hpp"
#include "formats/tokenizer/tokenizer_json.hpp"

namespace besra {
namespace {

constexpr const char* kTokenizerJson = "tokenizer.json";
constexpr const char* kBpeVocabulary = "vocab.json";
constexpr const char* kBpeMerges = "merges.txt";
constexpr const char* kWordPieceVocabulary = "vocab.txt";
constexpr const char* kTokenizerConfig = "tokenizer_config.json";
constexpr const char* kSpecialTokens = "special_tokens_map.json";
constexpr const char* kAddedTokens = "added_tokens.json";

/// A JSON file of the folder, which reads as an empty object if it is not there.
struct TokenizerFile {
  explicit TokenizerFile(fs::path file)
      : path(std::move(file)), json(fs::exists(path) ? Json::read(path) : Json::parse("{}")) {}

  template <class Read>
  auto read(const Read& action) const {
    return with_context(path.string(), [&] { return action(json); });
  }

  fs::path path;
  Json json;
};

/// A token as the files give it: its text alone, or an object with its settings.
struct NamedToken {
  AddedToken token;
  bool special = true;
};

NamedToken named_token(const Json& value, bool special_if_unstated) {
  if (!value.is_object()) return {{.content = value.text()}};
  const bool special = value["special"].flag_or(special_if_unstated);
  // lstrip and rstrip change no id, as both tokenizers drop white space.
  return {{.content = value["content"].text(),
           .normalized = value["normalized"].flag_or(!special),
           .single_word = value["single_word"].flag_or(false)},
          special};
}

/// Reads a folder in the order in which Transformers lets its files override each other.
class TokenizerFolder {
 public:
  explicit TokenizerFolder(const fs::path& folder)
      : folder_(folder), config_(folder / kTokenizerConfig), document_(folder / kTokenizerJson) {}

  TokenizerSpec read() && {
    const bool whole = fs::exists(document_.path);
    config_.read([&](const Json& config) { read_settings(config, whole); });
    if (whole) {
      const Json overrides = generic_ ? Json::parse("{}") : config_.json;
      spec_ =
          document_.read([&](const Json& json) { return read_tokenizer_json(json, overrides); });
    } else if (fs::exists(folder_ / kBpeVocabulary)) {
      read_clip_files();
    } else {
      read_bert_file();
    }
    for (const auto& [token, id] : spec_.vocabulary) note_id(token, id);
    read_named_tokens();
    if (!whole) {
      const bool clip = spec_.kind == TokenizerSpec::Kind::kClipBpe;
      spec_.unknown_token = roles_.at("unk_token").token.content;
      spec_.start_ids = {id_of_role(clip ? "bos_token" : "cls_token")};
      spec_.end_ids = {id_of_role(clip ? "eos_token" : "sep_token")};
    }
    if (roles_.contains("pad_token")) spec_.pad_id = id_of_role("pad_token");
    spec_.max_length = max_length_;
    for (const auto& [content, added] : added_) {
      if (!added.special || !splits_special_) spec_.added_tokens.push_back(added.token);
    }
    return std::move(spec_);
  }

 private:
  void read_settings(const Json& config, bool whole) {
    const std::string name = config["tokenizer_class"].text_or("");
    generic_ = whole && (name == "PreTrainedTokenizerFast" || name == "TokenizersBackend");
    // Other tokenizers have files of these names too, and use them in other ways.
    const std::string_view expected = fs::exists(folder_ / kBpeVocabulary) ? "CLIP" : "Bert";
    require(whole || name.empty() || name.starts_with(expected) || name.starts_with("DistilBert"),
            ErrorCode::kUnsupported, "the tokenizer_class '{}' is not supported without a {}",
            printable(name), kTokenizerJson);
    require(!name.starts_with("BertJapanese") && !name.starts_with("Bertweet"),
            ErrorCode::kUnsupported, "the tokenizer_class '{}' is not supported", printable(name));
    require(config["padding_side"].text_or("right") == "right", ErrorCode::kUnsupported,
            "only a padding_side of 'right' is supported");
    splits_special_ = config["split_special_tokens"].flag_or(false);
    // Transformers writes 1e30 for no limit.
    const Json length = config["model_max_length"];
    if (length && length.number() <= kLargestTokenId) {
      max_length_ = static_cast<int>(length.integer(1, kLargestTokenId));
    }
  }

  void read_clip_files() {
    spec_.normalizers = {Normalizer::kNfc, Normalizer::kCollapseSpace, Normalizer::kLowercase};
    spec_.word_suffix = "</w>";
    spec_.vocabulary = TokenizerFile(folder_ / kBpeVocabulary).read(read_vocabulary);
    const fs::path file = folder_ / kBpeMerges;
    const std::string text = read_text(file);
    require(!trim(text).empty(), "{}: is empty", file.string());
    const std::vector<std::string_view> lines = split_lines(text);
    for (std::size_t i = 0; i < lines.size(); ++i) {
      const std::string_view line = trim(lines[i]);
      if (line.empty() || line.starts_with("#version")) continue;
      try {
        spec_.merges.push_back(read_merge(line));
      } catch (const std::exception&) {
        rethrow_at(fmt::format("{}:{}", file.string(), i + 1));
      }
    }
  }

  void read_bert_file() {
    spec_.kind = TokenizerSpec::Kind::kWordPiece;
    spec_.subword_prefix = "##";
    spec_.normalizers = config_.read(
        [](const Json& config) { return bert_normalizers(config, Json::parse("{}")); });
    const std::string text = read_text(folder_ / kWordPieceVocabulary);
    std::int32_t id = 0;
    for (const std::string_view line : split_lines(text)) {
      if (!trim(line).empty()) spec_.vocabulary.emplace_back(trim(line), id);
      ++id;
    }
  }

  void read_named_tokens() {
    if (!generic_) assume_roles();
    config_.read([&](const Json& config) { read_roles(config); });
    const Json listed = config_.json["added_tokens_decoder"];
    if (listed) {
      config_.read([&](const Json&) { read_listed_tokens(listed); });
    } else {
      TokenizerFile(folder_ / kSpecialTokens).read([&](const Json& map) { read_roles(map); });
      TokenizerFile(folder_ / kAddedTokens).read([&](const Json& ids) {
        for (const auto& [content, id] : read_vocabulary(ids)) {
          const bool special = is_special(content);
          add({{.content = content, .id = id, .normalized = !special}, special});
        }
      });
    }
    document_.read([&](const Json& document) {
      if (!document["added_tokens"]) return;
      for (const Json& value : document["added_tokens"].items()) {
        NamedToken named = named_token(value, false);
        named.token.id = static_cast<std::int32_t>(value["id"].integer(0, kLargestTokenId));
        if (!listed || !added_.contains(named.token.content)) add(std::move(named));
      }
    });
    // A special token is an added token too. So OWL's pad token, "!", is cut out of any word.
    for (const char* role : kRoles) {
      if (roles_.contains(role)) add_if_new(roles_.at(role));
    }
    for (const NamedToken& named : extra_) add_if_new(named);
  }

  void assume_roles() {
    const auto assume = [&](const char* role, const char* text) {
      roles_[role] = {{.content = text}};
    };
    if (spec_.kind == TokenizerSpec::Kind::kClipBpe) {
      assume("bos_token", "<|startoftext|>");
      for (const char* role : {"eos_token", "unk_token", "pad_token"})
        assume(role, "<|endoftext|>");
    } else {
      assume("unk_token", "[UNK]");
      assume("sep_token", "[SEP]");
      assume("pad_token", "[PAD]");
      assume("cls_token", "[CLS]");
      assume("mask_token", "[MASK]");
    }
  }

  void read_roles(const Json& file) {
    for (const char* role : kRoles) {
      if (file[role]) roles_[role] = named_token(file[role], true);
    }
    for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
      const Json tokens = file[key];
      if (tokens.is_object()) {
        for (const auto& name : tokens.keys()) extra_.push_back(named_token(tokens[name], true));
      } else if (tokens) {
        for (const Json& value : tokens.items()) extra_.push_back(named_token(value, true));
      }
    }
  }

  void read_listed_tokens(const Json& listed) {
    for (const std::string& key : listed.keys()) {
      NamedToken named = named_token(listed[key], false);
      const char* end = key.data() + key.size();
      const auto [stop, error] = std::from_chars(key.data(), end, named.token.id);
      require(error == std::errc{} && stop == end && named.token.id >= 0 &&
                  named.token.id <= kLargestTokenId,
              "added_tokens_decoder has the key '{}', which is no id", printable(key));
      add(std::move(named));
    }
  }

  bool is_special(const std::string& content) {
    if (special_.empty()) {
      for (const auto& [role, named] : roles_) special_.insert(named.token.content);
      for (const NamedToken& named : extra_) special_.insert(named.token.content);
    }
    return special_.contains(content);
  }

  void note_id(const std::string& content, std::int32_t id) {
    ids_[content] = id;
    next_id_ = std::max(next_id_, id + 1);
  }

  /// A token of the vocabulary keeps its id there.
  void add(NamedToken named) {
    AddedToken& token = named.token;
    if (const auto known = ids_.find(token.content); known != ids_.end()) token.id = known->second;
    note_id(token.content, token.id);
    added_[token.content] = named;
  }

  void add_if_new(NamedToken named) {
    named.token.id = next_id_;
    if (!added_.contains(named.token.content)) add(std::move(named));
  }

  std::int32_t id_of_role(const char* role) const { return ids_.at(roles_.at(role).token.content); }

  static constexpr const char* kRoles[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                           "pad_token", "cls_token", "mask_token"};

  fs::path folder_;
  TokenizerFile config_;
  TokenizerFile document_;
  bool generic_ = false;  ///< Its class adds nothing to tokenizer.json.
  bool splits_special_ = false;
  int max_length_ = 0;
  TokenizerSpec spec_;
  std::unordered_map<std::string, std::int32_t> ids_;
  std::int32_t next_id_ = 0;
  std::map<std::string, NamedToken> roles_;
  std::vector<NamedToken> extra_;
  std::set<std::string> special_;
  std::map<std::string, NamedToken> added_;  ///< By their text.
};

}  // namespace

std::vector<std::string> tokenizer_files(const std::vector<std::string>& files) {
  const auto has = [&](std::string_view name) { return std::ranges::count(files, name) > 0; };
  std::vector<std::string> needed{kTokenizerConfig, kSpecialTokens, kAddedTokens, kTokenizerJson};
  if (!has(kTokenizerJson)) {
    needed.insert(needed.end(), {kBpeVocabulary, kBpeMerges, kWordPieceVocabulary});
  }
  std::erase_if(needed, [&](const std::string& name) { return !has(name); });
  return needed;
}

std::optional<Tokenizer> read_tokenizer(const fs::path& folder) {
  const auto has = [&](const char* name) { return fs::exists(folder / name); };
  if (!has(kTokenizerJson) && !has(kBpeVocabulary) && !has(kWordPieceVocabulary)) return {};
  TokenizerSpec spec = TokenizerFolder(folder).read();
  return with_context(fmt::format("the tokenizer in {}", folder.string()),
                      [&] { return Tokenizer(std::move(spec)); });
}

}  // namespace besra
