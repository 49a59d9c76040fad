#include "formats/transformers/clip.hpp"

#include "core/error.hpp"
#include "core/text.hpp"
#include "formats/transformers/blocks/clip_towers.hpp"
#include "formats/transformers/safetensors.hpp"
#include "formats/transformers/transformers.hpp"

namespace besra {
namespace {

using transformers::Config;

Config clip_text_config(const Config& config) {
  const std::string type = config.text("model_type", "");
  if (type == "clip_text_model") return config;
  require(type == "clip", ErrorCode::kUnsupported,
          "is a '{}' model, and only CLIP's text encoder is read from safetensors",
          printable(type));
  // The older key wins in Transformers.
  return config.section(config.has("text_config_dict") ? "text_config_dict" : "text_config");
}

}  // namespace

Network read_clip_text_encoder(const fs::path& folder) {
  const fs::path file = folder / kSafetensorsName;
  const fs::path config_file = folder / kConfigName;
  const Json document = Json::read(config_file);
  transformers::Weights weights(read_shards(file, read_file(file), read_file), file.string());
  return with_context(config_file.string(), [&] {
    const Config config = clip_text_config(Config(document));
    transformers::TextTower tower{"text_model", "text_projection",
                                  config.size("max_position_embeddings", 77)};
    // Early configs state a wrong end token, 2.
    const int64_t end_token = config.integer("eos_token_id", 49407, 0, INT32_MAX);
    if (end_token != 2) tower.end_token = end_token;

    transformers::Layers net(weights);
    const std::string ids = net.input({"input_ids", DType::kI64, {-1, -1}});
    const std::string mask = net.input({"attention_mask", DType::kI64, {-1, -1}});
    const std::string embeddings = clip_text_embeddings(net, config, tower, ids, mask);
    const int64_t width = weights.shape_of("text_projection.weight")[0];
    net.output(embeddings, {"text_embeds", DType::kF32, {-1, width}});
    weights.check_all_read();
    return std::move(net).finish();
  });
}

}  // namespace besra
