// YOLOS: a ViT with detection tokens, whose position embeddings are resized to each input.

#include "core/error.hpp"
#include "core/limits.hpp"
#include "formats/transformers/models/detr_parts.hpp"

namespace besra::transformers {
namespace {

/// [1, 1 + cells + queries, width]: `table` with its patches' part resized from `grid` to `size`.
/// The class token comes before them, and the detection tokens after.
Value resized_positions(Layers& net, const Value& table, const Ints& grid, const Value& size,
                        int64_t width, int64_t queries) {
  const int64_t end = 1 + grid[0] * grid[1];
  const Value map = net.to_map(net.slice(table, 1, 1, end), net.ints(grid));
  const Value resized =
      net.add("Resize", {map, "", "", net.concat({net.ints({1, width}), size}, 0)},
              {{"mode", std::string("cubic")}});
  return net.concat({net.slice(table, 1, 0, 1), net.to_tokens({resized, width}),
                     net.slice(table, 1, end, end + queries)},
                    1);
}

}  // namespace

void build_yolos(const Checkpoint& checkpoint, Model& model) {
  const Config& config = checkpoint.config;
  checkpoint.weights.rename("interpolation.mid_position_embeddings", "mid_position_embeddings");
  checkpoint.weights.ignore("^vit.pooler");
  config.expect_integer("num_channels", 3);
  const int64_t width = config.size("hidden_size", 768);
  const int64_t layers = config.size("num_hidden_layers", 12);
  const int64_t queries = config.size("num_detection_tokens", 100);
  const int64_t patch = config.size("patch_size", 16);
  const Ints trained = config.pair("image_size", {512, 864});
  const Ints grid = {trained[0] / patch, trained[1] / patch};
  require(grid[0] > 0 && grid[1] > 0, "image_size is smaller than patch_size");
  const int64_t tokens = 1 + grid[0] * grid[1] + queries;
  const LayerDesign design =
      as_vit_layer({.width = width,
                    .heads = config.size("num_attention_heads", 12),
                    .hidden = config.size("intermediate_size", 3072),
                    .activation = config.text("hidden_act", "gelu"),
                    .epsilon = config.number("layer_norm_eps", 1e-12F),
                    .projections = {.qkv_bias = config.flag("qkv_bias", true)}});

  Layers net(checkpoint.weights);
  const Value image = net.input({"pixel_values", DType::kF32, {-1, 3, -1, -1}});
  const Features patches =
      net.embed_patches(image, "vit.embeddings.patch_embeddings.projection", width, patch);
  net.set_scope("vit.embeddings");
  const Value size = net.extents(patches.value, 2, 2);
  const auto learned = [&](const std::string& name, int64_t count) {
    return net.for_each_image(net.parameter("vit.embeddings." + name, {1, count, width}), 3, image);
  };
  const auto with_positions = [&](const Value& x, const Value& table) {
    return net.sum(x, resized_positions(net, table, grid, size, width, queries));
  };
  Value x = net.concat(
      {learned("cls_token", 1), net.to_tokens(patches), learned("detection_tokens", queries)}, 1);
  x = with_positions(x, net.parameter("vit.embeddings.position_embeddings", {1, tokens, width}));

  Value between;
  if (config.flag("use_mid_position_embeddings", true)) {
    between = net.parameter("vit.encoder.mid_position_embeddings", {layers - 1, 1, tokens, width});
  }
  const auto detection_tokens = [&](const Value& all) {
    return net.slice(all, 1, -queries, limits::kTensorElements);
  };
  for (int64_t i = 0; i < layers; ++i) {
    const std::string layer = fmt::format("vit.encoder.layer.{}", i);
    const bool is_last = i + 1 == layers;
    x = self_attention(net, x, layer, design);
    x = feed_forward(net, is_last ? detection_tokens(x) : x, layer, design);
    if (is_last || between.empty()) continue;
    x = with_positions(x, net.reshape(net.slice(between, 0, i, i + 1), {1, tokens, width}));
  }
  x = net.layer_norm(x, "vit.layernorm", width, design.epsilon);

  const int64_t columns = model.head.classes + 1;
  const Value logits = net.mlp(x, "class_labels_classifier.layers", {width, width, width, columns});
  const Value boxes = net.mlp(x, "bbox_predictor.layers", {width, width, width, 4});
  finish_detector(net, logits, net.add("Sigmoid", {boxes}), queries, columns, model);
}

}  // namespace besra::transformers
