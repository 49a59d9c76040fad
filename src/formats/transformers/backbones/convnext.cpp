// ConvNeXt and ConvNeXt V2, as Transformers builds them.

#include <algorithm>

#include "core/error.hpp"
#include "formats/transformers/backbones/backbones.hpp"

namespace besra::transformers {
namespace {

/// The config's layer_norm_eps is for the classifier alone.
constexpr float kConvNextEpsilon = 1e-6F;

/// V2's global response normalisation, on [N, H, W, width].
Value response_norm(Layers& net, const Value& x, const std::string& name, int64_t width) {
  net.set_scope(name);
  const Value norms = net.add("ReduceL2", {x}, {{"axes", Ints{1, 2}}});
  const Value mean = net.add("ReduceMean", {norms}, {{"axes", Ints{3}}});
  const Value response = net.add("Div", {norms, net.shifted(mean, kConvNextEpsilon)});
  const Value gain = net.product(response, net.parameter(name + ".weight", {1, 1, 1, width}));
  const Value scaled = net.product(x, net.shifted(gain, 1));
  return net.sum(scaled, net.parameter(name + ".bias", {1, 1, 1, width}));
}

Features convnext_block(Layers& net, const Config& config, const Features& input,
                        const std::string& name) {
  const int64_t width = input.channels;
  const bool is_v2 = config.text("model_type", "") == "convnextv2";
  const Features mixed = net.conv(input, name + ".dwconv",
                                  {.channels = width, .kernel = 7, .groups = width, .bias = true});
  Value x = net.permute(mixed.value, {0, 2, 3, 1});
  x = net.layer_norm(x, name + ".layernorm", width, kConvNextEpsilon);
  x = net.linear(x, name + ".pwconv1", width, 4 * width);
  x = net.activate(x, config.text("hidden_act", "gelu"));
  if (is_v2) x = response_norm(net, x, name + ".grn", 4 * width);
  x = net.linear(x, name + ".pwconv2", 4 * width, width);
  if (!is_v2 && config.number("layer_scale_init_value", 1e-6F) > 0) {
    x = net.product(x, net.parameter(name + ".layer_scale_parameter", {width}));
  }
  return {net.sum(input.value, net.permute(x, {0, 3, 1, 2})), width};
}

}  // namespace

std::vector<Features> add_convnext(Layers& net, const Config& config, const std::string& name,
                                   const Value& image) {
  const Ints widths = config.sizes("hidden_sizes", {96, 192, 384, 768});
  const Ints depths = config.sizes("depths", {3, 3, 9, 3});
  const int64_t stages = config.size("num_stages", 4);
  require(std::ssize(widths) >= stages && std::ssize(depths) >= stages,
          "backbone_config needs hidden_sizes and depths for its {} stages", stages);
  const Ints selected = selected_stages(config, stages);
  const auto patches = [&](const Features& x, const std::string& conv, int64_t to, int64_t side) {
    return net.conv(x, conv,
                    {.channels = to, .kernel = side, .stride = side, .padding = 0, .bias = true});
  };

  Features x = patches({image, 3}, name + ".embeddings.patch_embeddings", widths[0],
                       config.size("patch_size", 4));
  x = net.channel_norm(x, name + ".embeddings.layernorm", kConvNextEpsilon);
  std::vector<Features> maps;
  const auto offer = [&](int64_t stage) {
    if (std::ranges::count(selected, stage) == 0) return;
    maps.push_back(
        net.channel_norm(x, name + ".hidden_states_norms." + stage_name(stage), kConvNextEpsilon));
  };
  offer(0);
  for (int64_t i = 0; i < stages; ++i) {
    const std::string stage = fmt::format("{}.encoder.stages.{}", name, i);
    if (i >= selected.back()) {
      net.weights().ignore(stage);
      continue;
    }
    if (i > 0) {
      x = net.channel_norm(x, stage + ".downsampling_layer.0", kConvNextEpsilon);
      x = patches(x, stage + ".downsampling_layer.1", widths[i], 2);
    }
    for (int64_t block = 0; block < depths[i]; ++block) {
      x = convnext_block(net, config, x, fmt::format("{}.layers.{}", stage, block));
    }
    offer(i + 1);
  }
  return maps;
}

}  // namespace besra::transformers
