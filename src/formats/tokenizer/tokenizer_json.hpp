#pragma once

#include "formats/json.hpp"
#include "text/tokenizer_spec.hpp"

namespace besra {

constexpr std::int32_t kLargestTokenId = (1 << 30) - 1;

/// What a tokenizer.json describes, but for its added tokens. A step that Besra lacks is refused by
/// name. `config` is tokenizer_config.json, whose settings for BERT win, as in Transformers.
TokenizerSpec read_tokenizer_json(const Json& document, const Json& config);

/// An object of tokens and their ids.
std::vector<std::pair<std::string, std::int32_t>> read_vocabulary(const Json& tokens);
/// Two tokens with a blank between them.
std::pair<std::string, std::string> read_merge(std::string_view line);
/// The steps that `config` asks for. `normalizer` is tokenizer.json's BertNormalizer, or null.
std::vector<Normalizer> bert_normalizers(const Json& config, const Json& normalizer);

}  // namespace besra
