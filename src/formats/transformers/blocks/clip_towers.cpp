#include "formats/transformers/blocks/clip_towers.hpp"

#include "core/error.hpp"

namespace besra::transformers {
namespace {

/// The defaults of both towers follow from the default width.
LayerDesign clip_layer(const Config& config, int64_t usual_width) {
  return {.width = config.size("hidden_size", usual_width),
          .heads = config.size("num_attention_heads", usual_width / 64),
          .hidden = config.size("intermediate_size", 4 * usual_width),
          .activation = config.text("hidden_act", "quick_gelu"),
          .epsilon = config.number("layer_norm_eps", 1e-5F),
          .pre_norm = true,
          .attention_norm = "layer_norm1",
          .fc1 = "mlp.fc1",
          .fc2 = "mlp.fc2",
          .mlp_norm = "layer_norm2"};
}

Value clip_encoder(Layers& net, const Config& config, const std::string& tower,
                   const LayerDesign& design, Value x, const Value& bias = {}) {
  for (int64_t i = 0; i < config.size("num_hidden_layers", 12); ++i) {
    x = encoder_layer(net, x, fmt::format("{}.encoder.layers.{}", tower, i), design, {}, bias);
  }
  return x;
}

/// [texts, 1, tokens, tokens]: it keeps each token's attention off later ones, and off padding.
Value causal_bias(Layers& net, const Value& places, const Value& mask) {
  const Value later = net.add("Greater", {places, net.unsqueeze(places, {1})});
  return net.sum(mask_bias(net, net.to_float(mask)), net.scaled(net.to_float(later), -1e4F));
}

/// [texts, 1, 1]: the place of the token that stands for each text.
Value pooled_place(Layers& net, const TextTower& tower, Value ids) {
  if (tower.end_token) {
    const Value is_end = net.add("Equal", {ids, net.ints({*tower.end_token})});
    ids = net.add("Cast", {is_end}, {{"to", int64_t{7}}});
  }
  return net.unsqueeze(net.add("ArgMax", {ids}, {{"axis", int64_t{1}}}), {2});
}

}  // namespace

Value clip_text_embeddings(Layers& net, const Config& config, const TextTower& tower,
                           const Value& ids, const Value& mask) {
  const LayerDesign design = clip_layer(config, 512);
  const std::string embeddings = tower.name + ".embeddings";
  net.set_scope(embeddings);
  const auto look_up = [&](const char* table, int64_t rows, const Value& picks) {
    const std::string name = fmt::format("{}.{}.weight", embeddings, table);
    return net.add("Gather", {net.parameter(name, {rows, design.width}), picks});
  };
  const auto integer = [&](int64_t value) { return net.weight(make_scalar(value)); };
  const Value length = net.add("Squeeze", {net.extents(ids, 1)});
  const Value places = net.add("Range", {integer(0), length, integer(1)});
  const Value tokens =
      look_up("token_embedding", config.integer("vocab_size", 49408, 1, 1 << 24), ids);
  Value x = net.sum(tokens, look_up("position_embedding", tower.positions, places));
  x = clip_encoder(net, config, tower.name, design, x, causal_bias(net, places, mask));

  net.set_scope(tower.name);
  x = net.reshape(net.gather_rows(x, pooled_place(net, tower, ids)), {-1, design.width});
  x = net.layer_norm(x, tower.name + ".final_layer_norm", design.width, design.epsilon);
  const Shape projection = net.weights().shape_of(tower.projection + ".weight");
  require(projection.size() == 2, "{}.weight must be a matrix", tower.projection);
  return net.linear(x, tower.projection, design.width, projection[0], false);
}

Value clip_image_tokens(Layers& net, const Config& config, const VisionTower& tower,
                        const Value& image) {
  config.expect_integer("num_channels", 3);
  const LayerDesign design = clip_layer(config, 768);
  const int64_t width = design.width;
  const std::string embeddings = tower.name + ".embeddings";
  const Features patches =
      net.conv({image, 3}, embeddings + ".patch_embedding",
               {.channels = width, .kernel = tower.patch, .stride = tower.patch, .padding = 0});
  net.set_scope(embeddings);
  const Value own =
      net.reshape(net.parameter(embeddings + ".class_embedding", {width}), {1, 1, -1});
  const Value first = net.for_each_image(own, 3, image);
  Value x = net.concat({first, net.to_tokens(patches)}, 1);
  x = net.sum(x, net.parameter(embeddings + ".position_embedding.weight",
                               {1 + tower.cells * tower.cells, width}));
  x = net.layer_norm(x, tower.name + ".pre_layernorm", width, design.epsilon);
  x = clip_encoder(net, config, tower.name, design, x);
  return net.layer_norm(x, tower.name + ".post_layernorm", width, design.epsilon);
}

}  // namespace besra::transformers
