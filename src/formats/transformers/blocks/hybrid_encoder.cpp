#include <cmath>

#include "core/error.hpp"
#include "formats/transformers/blocks/attention.hpp"
#include "formats/transformers/blocks/real_time.hpp"

namespace besra::transformers {
namespace {

/// [H W, channels]: the sines and the cosines of each cell's row, and then those of its column.
Value cell_embedding(Layers& net, const Config& config, const Features& map) {
  require(map.channels % 4 == 0, "encoder_hidden_dim must be a multiple of 4, not {}",
          map.channels);
  const double temperature = config.number("positional_encoding_temperature", 10000);
  std::vector<float> frequencies(map.channels / 4);
  for (std::size_t i = 0; i < frequencies.size(); ++i) {
    const double exponent = static_cast<double>(i) / static_cast<double>(frequencies.size());
    frequencies[i] = static_cast<float>(std::pow(temperature, -exponent));
  }
  const Value factors = net.floats(frequencies, {map.channels / 4});
  // Version 4 takes a row to be as long as the map is high, and its models were trained so.
  const bool is_old = config.text("transformers_version", "4.").starts_with("4.");
  const Value row_length = net.extents(map.value, is_old ? 2 : 3);
  const Value count = net.add("Squeeze", {net.add("ReduceProd", {net.extents(map.value, 2, 2)})});
  const auto number = [&](int64_t value) { return net.weight(make_scalar(value)); };
  const Value cells = net.unsqueeze(net.add("Range", {number(0), count, number(1)}), {1});
  std::vector<Value> parts;
  for (const char* place : {"Div", "Mod"}) {
    const Value angles = net.product(net.to_float(net.add(place, {cells, row_length})), factors);
    for (const char* wave : {"Sin", "Cos"}) parts.push_back(net.add(wave, {angles}));
  }
  return net.concat(parts, 1);
}

/// Transformer layers on the cells of one level, which RT-DETR calls AIFI.
Features attend_within(Layers& net, const Config& config, const Features& map,
                       const std::string& name, int64_t layers) {
  const LayerDesign design{.width = map.channels,
                           .heads = config.size("encoder_attention_heads", 8),
                           .hidden = config.size("encoder_ffn_dim", 1024),
                           .activation = config.text("encoder_activation_function", "gelu"),
                           .epsilon = config.number("layer_norm_eps", 1e-5F),
                           .pre_norm = config.flag("normalize_before", false),
                           .fc1 = "mlp.layers.0",
                           .fc2 = "mlp.layers.1"};
  net.set_scope(name);
  // Transformers adds no positions once the config has an eval_size.
  const Value positions = config.has("eval_size") ? Value{} : cell_embedding(net, config, map);
  Value x = net.to_tokens(map);
  for (int64_t i = 0; i < layers; ++i) {
    const std::string layer = fmt::format("{}.layers.{}", name, i);
    x = self_attention(net, x, layer, design, positions);
    if (!design.pre_norm) {
      x = feed_forward(net, x, layer, design);
      continue;
    }
    // This residual starts after its norm.
    const std::string norm = layer + ".final_layer_norm";
    const std::string mlp = layer + ".mlp.layers";
    x = net.layer_norm(x, norm, design.width, design.epsilon);
    x = net.sum(net.mlp(x, mlp, {design.width, design.hidden, design.width}, design.activation), x);
  }
  return {net.to_map(x, net.extents(map.value, 2, 2)), map.channels};
}

Features doubled(Layers& net, const Features& x) {
  return {net.add("Resize", {x.value, "", net.floats({1, 1, 2, 2}, {4})},
                  {{"coordinate_transformation_mode", std::string("asymmetric")},
                   {"nearest_mode", std::string("floor")}}),
          x.channels};
}

/// The fusion block on two maps of one size.
Features fuse_levels(Layers& net, const Config& config, RealTimeKind kind, const Features& a,
                     const Features& b, const std::string& name) {
  net.set_scope(name + ", which needs sides that are multiples of the largest stride", name);
  const Features both = kind == RealTimeKind::kDeimV2
                            ? Features{net.sum(a.value, b.value), a.channels}
                            : net.join({a, b});
  return fusion_block(net, config, kind, both, name);
}

}  // namespace

std::vector<Features> add_hybrid_encoder(Layers& net, const Config& config, RealTimeKind kind,
                                         std::vector<Features> maps) {
  const int64_t last = std::ssize(maps) - 1;
  if (const int64_t layers = config.integer("encoder_layers", 1, 0, 1 << 16); layers > 0) {
    int index = 0;
    for (const int64_t level : config.integers("encode_proj_layers", {2}, 0, last)) {
      require(level <= last, "encode_proj_layers names level {} of {}", level, maps.size());
      maps[level] = attend_within(net, config, maps[level],
                                  fmt::format("model.encoder.aifi.{}", index++), layers);
    }
  }
  const int64_t width = maps[0].channels;
  const bool is_light = kind >= RealTimeKind::kDFine;
  const std::string activation = is_light ? "" : config.text("activation_function", "silu");
  const auto module = [](const char* list, int64_t index) {
    return fmt::format("model.encoder.{}.{}", list, index);
  };
  for (int64_t i = 0; i < last; ++i) {
    Features& top = maps[last - i];
    Features& below = maps[last - i - 1];
    top = conv_unit(net, config, top, module("lateral_convs", i), {width}, activation);
    below = fuse_levels(net, config, kind, doubled(net, top), below, module("fpn_blocks", i));
  }
  for (int64_t i = 0; i < last; ++i) {
    const std::string name = module("downsample_convs", i);
    Convolution halving{width, 3, 2};
    Features x = maps[i];
    if (is_light) {
      x = conv_unit(net, config, x, name + ".conv1", {width});
      halving.groups = width;
    }
    x = conv_unit(net, config, x, is_light ? name + ".conv2" : name, halving, activation);
    maps[i + 1] = fuse_levels(net, config, kind, x, maps[i + 1], module("pan_blocks", i));
  }
  return maps;
}

std::vector<Features> add_lite_encoder(Layers& net, const Config& config, const Features& map) {
  const int64_t width = config.size("encoder_hidden_dim", 256);
  const auto unit = [&](const Features& x, const std::string& name) {
    return conv_unit(net, config, x, "model.encoder." + name, {width},
                     config.text("activation_function", "silu"));
  };
  const auto halved = [&](const Features& x, const std::string& name) {
    return unit(net.pool("AveragePool", x, 3, 2, 1), name);
  };
  const auto fused = [&](const Features& a, const Features& b, const std::string& name) {
    return fuse_levels(net, config, RealTimeKind::kDeimV2, a, b, "model.encoder." + name);
  };
  Features fine = conv_unit(net, config, map, "model.encoder.input_proj.0", {width});
  Features coarse = halved(fine, "down_conv1");
  coarse.value = net.sum(coarse.value, net.add("GlobalAveragePool", {coarse.value}));
  coarse = unit(coarse, "bi_fusion_conv");
  fine = fused(fine, doubled(net, coarse), "fpn_block");
  return {fine, fused(halved(fine, "down_conv2"), coarse, "pan_block")};
}

}  // namespace besra::transformers
