#include "formats/transformers/models/detr_parts.hpp"

#include <nlohmann/json.hpp>

#include "core/text.hpp"
#include "formats/transformers/backbones/backbones.hpp"
#include "formats/transformers/blocks/positions.hpp"

namespace besra::transformers {
namespace {

/// Version 4 states a backbone of timm's in the model's own config. This is version 5's form of it.
Config timm_config_of(const Config& config, const Ints& stages) {
  const Config options = config.section("backbone_kwargs");
  if (config.has("backbone_kwargs")) {
    for (const std::string& key : config["backbone_kwargs"].keys()) {
      const bool is_read = key == "out_indices" || key == "output_stride" || key == "in_chans";
      const bool is_for_training = key.starts_with("drop_") || key == "zero_init_last";
      if (!is_read && !is_for_training) refuse("backbone_kwargs." + printable(key));
    }
  }
  options.expect_integer("in_chans", 3);
  const nlohmann::json timm = {
      {"model_type", "timm_backbone"},
      {"backbone", config.text("backbone", "resnet50")},
      {"out_indices", options.integers("out_indices", stages, -64, 64)},
      {"output_stride", options.size("output_stride", config.flag("dilation", false) ? 16 : 32)}};
  return Config(Json::parse(timm.dump()));
}

Config backbone_config_of(const Config& config, const Ints& timm_stages) {
  if (config.has("backbone_config")) return config.section("backbone_config");
  if (config.flag("use_timm_backbone", true)) return timm_config_of(config, timm_stages);
  // Any other name is that of a repository, whose config Transformers would download.
  config.expect_text("backbone", "resnet50");
  return Config(Json::parse("{}"));
}

Value learned_positions(Layers& net, const Value& mask, int64_t features) {
  constexpr int64_t kMostCells = 50;
  const Value shape = net.concat({net.extents(mask, 1, 2), net.ints({features})}, 0);
  const auto along = [&](const std::string& table, int64_t axis) {
    const std::string name = "model.position_embedding." + table;
    net.set_scope(fmt::format("{}, which holds {} cells", name, kMostCells), name);
    const Value all = net.parameter(name + ".weight", {kMostCells, features});
    const Value used = net.add("Slice", {all, net.ints({0}), net.extents(mask, axis)});
    return net.add("Expand", {net.unsqueeze(used, {2 - axis}), shape});
  };
  const Value both = net.concat({along("column_embeddings", 2), along("row_embeddings", 1)}, 2);
  return net.reshape(both, {1, -1, 2 * features});
}

}  // namespace

void prepare_detr_weights(Weights& weights) {
  require(!weights.has("bbox_attention.q_linear.weight") &&
              !weights.has("bbox_attention.q_proj.weight"),
          ErrorCode::kUnsupported, "is a panoptic DETR, which is not supported");
  weights.rename("^model.backbone.model", "model.backbone.conv_encoder.model");
  weights.rename("^model.backbone.position_embedding", "model.position_embedding");
  weights.rename("self_attn.o_proj", "self_attn.out_proj");
  weights.rename("encoder_attn.o_proj", "encoder_attn.out_proj");
  for (const char* part : {"encoder", "decoder"}) {
    weights.rename(fmt::format("^model.{}.layers.#.mlp", part),
                   fmt::format("model.{}.layers.#", part));
  }
}

std::vector<Features> add_detr_backbone(Layers& net, const Config& config, const Value& image,
                                        const Ints& timm_stages) {
  config.expect_integer("num_channels", 3);
  return add_backbone(net, backbone_config_of(config, timm_stages),
                      "model.backbone.conv_encoder.model", image);
}

LayerDesign detr_layer_design(const Config& config, const std::string& part, int64_t hidden) {
  return {.width = config.size("d_model", 256),
          .heads = config.size(part + "_attention_heads", 8),
          .hidden = config.size(part + "_ffn_dim", hidden),
          .activation = config.text("activation_function", "relu")};
}

Value detr_positions(Layers& net, const Config& config, const Value& mask, float first) {
  const int64_t width = config.size("d_model", 256);
  require(width % 2 == 0, "d_model must be even, not {}", width);
  if (config.text("position_embedding_type", "") == "learned") {
    return learned_positions(net, mask, width / 2);
  }
  config.expect_text("position_embedding_type", "sine");
  net.set_scope("position_embedding");
  return sine_embedding(net, cell_places(net, mask, first), width / 2);
}

Value refine_boxes(Layers& net, const Value& deltas, const Value& references, bool are_boxes) {
  Value logits = net.inverse_sigmoid(references);
  if (!are_boxes) logits = net.add("Pad", {logits, net.ints({0, 0, 0, 0, 0, 2})});
  return net.add("Sigmoid", {net.sum(deltas, logits)});
}

void finish_detector(Layers& net, const Value& logits, const Value& boxes, int64_t queries,
                     int64_t columns, Model& model) {
  net.output(logits, {"logits", DType::kF32, {-1, queries, columns}});
  net.output(boxes, {"pred_boxes", DType::kF32, {-1, queries, 4}});
  model.network = std::move(net).finish();
}

}  // namespace besra::transformers
