// The ViTs of RF-DETR and LW-DETR, most of whose layers attend within windows. The tokens stay in
// the order of the windows from the first layer to the last.

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "formats/transformers/backbones/backbones.hpp"
#include "formats/transformers/blocks/attention.hpp"

namespace besra::transformers {
namespace {

/// Moves tokens between a map of patches and its `side` by `side` windows.
class Windows {
 public:
  Windows(Layers& net, const Features& patches, int64_t side, int64_t patch)
      : net_(net),
        side_(side),
        patch_(patch),
        width_(patches.channels),
        grid_(net.extents(patches.value, 2, 2)),
        size_(net.add("Div", {grid_, net.ints({side})})) {}

  const Value& grid() const { return grid_; }

  /// [N, H W, C] to [N windows, T, C]. With `swapped`, a window's height and width change places,
  /// as they do in Transformers' RF-DETR.
  Value split(const Value& tokens, bool swapped) {
    net_.set_scope(
        fmt::format("windows, which need sides that are multiples of {}", side_ * patch_),
        "windows");
    const Value first = net_.slice(size_, 0, swapped ? 1 : 0, swapped ? 2 : 1);
    const Value second = net_.slice(size_, 0, swapped ? 0 : 1, swapped ? 1 : 2);
    const Value parts = net_.reshape_to(
        tokens, {net_.ints({0, side_}), first, net_.ints({side_}), second, net_.ints({width_})});
    return net_.reshape_to(net_.permute(parts, {0, 1, 3, 2, 4, 5}),
                           {net_.ints({-1}), net_.product(first, second), net_.ints({width_})});
  }

  Features merge(const Value& windows) {
    const Value parts =
        net_.reshape_to(windows, {net_.ints({-1, side_, side_}), size_, net_.ints({width_})});
    return {net_.to_map(net_.permute(parts, {0, 1, 3, 2, 4, 5}), grid_), width_};
  }

  /// A layer on all windows of an image at once.
  Value across(const Value& windows, const Update& layer) {
    const Value tokens = net_.product(net_.extents(windows, 1), net_.ints({side_ * side_}));
    const Value joined = net_.reshape_to(windows, {net_.ints({-1}), tokens, net_.ints({width_})});
    const Value result = layer(joined);
    return net_.reshape_to(result, {net_.ints({-1}), net_.extents(windows, 1, 2)});
  }

  /// The embeddings, and then the result of each layer. Those in `windowed` attend within windows.
  std::vector<Value> encode(const Value& embeddings, const std::string& name, int64_t layers,
                            const Ints& windowed, const LayerDesign& design) {
    std::vector<Value> stages = {embeddings};
    for (int64_t i = 0; i < layers; ++i) {
      const Update layer = [&](const Value& x) {
        return encoder_layer(net_, x, fmt::format("{}.encoder.layer.{}", name, i), design);
      };
      const bool within = std::ranges::count(windowed, i) > 0;
      stages.push_back(within ? layer(stages.back()) : across(stages.back(), layer));
    }
    return stages;
  }

 private:
  Layers& net_;
  int64_t side_;
  int64_t patch_;
  int64_t width_;
  Value grid_;  ///< The rows and columns of patches...
  Value size_;  ///< ...and those of one window.
};

LayerDesign windowed_layer_design(const Config& config) {
  const int64_t width = config.size("hidden_size", 768);
  return {.width = width,
          .heads = config.size("num_attention_heads", 12),
          .hidden = config.multiple("mlp_ratio", 4, width),
          .activation = config.text("hidden_act", "gelu"),
          .epsilon = config.number("layer_norm_eps", 1e-6F),
          .pre_norm = true,
          .attention = "attention",
          .projections = {"attention.query", "attention.key", "attention.value", "output.dense",
                          config.flag("qkv_bias", true)}};
}

/// Gives the weights of attention the names that they have in version 4.
void rename_attention(Weights& weights) {
  weights.rename("attention.q_proj", "attention.attention.query");
  weights.rename("attention.k_proj", "attention.attention.key");
  weights.rename("attention.v_proj", "attention.attention.value");
  weights.rename("attention.o_proj", "attention.output.dense");
}

/// The learnt positions of a class token and a square of patches, [1, 1 + side side, width].
struct LearntPositions {
  LearntPositions(Layers& layers, const std::string& name, const Ints& image, int64_t patch,
                  int64_t channels)
      : net(layers), side(image[0] / patch), width(channels) {
    if (side != image[1] / patch) refuse("a backbone whose image size is not square");
    table = net.parameter(name + ".embeddings.position_embeddings", {1, 1 + side * side, width});
  }

  /// [1, H W, width], by PyTorch's bicubic filter. With antialiasing, that is Pillow's.
  Value of_patches(const Value& grid, bool antialias) const {
    Attributes filter = {{"mode", std::string("cubic")}};
    if (antialias) {
      filter.insert(
          {{"antialias", int64_t{1}}, {"exclude_outside", int64_t{1}}, {"cubic_coeff_a", -0.5F}});
    }
    const Value map = net.to_map(net.slice(table, 1, 1, kToEnd), net.ints({side, side}));
    return net.to_tokens(net.resize({map, width}, grid, std::move(filter)));
  }

  Layers& net;
  int64_t side;
  int64_t width;
  Value table;
};

}  // namespace

std::vector<Features> add_rf_detr_dinov2(Layers& net, const Config& config, const std::string& name,
                                         const Value& image) {
  config.expect_flag("reshape_hidden_states", true);
  config.expect_flag("use_swiglu_ffn", false);
  rename_attention(net.weights());
  net.weights().ignore("^" + name + ".embeddings.mask_token");
  net.weights().ignore("^" + name + ".layernorm");
  LayerDesign design = windowed_layer_design(config);
  design.attention_norm = "norm1";
  design.mlp_norm = "norm2";
  design.fc1 = "mlp.fc1";
  design.fc2 = "mlp.fc2";
  design.attention_scale = "layer_scale1.lambda1";
  design.mlp_scale = "layer_scale2.lambda1";

  const int64_t patch = config.size("patch_size", 14);
  const Features patches = net.embed_patches(
      image, name + ".embeddings.patch_embeddings.projection", design.width, patch);
  Windows windows(net, patches, config.integer("num_windows", 4, 1, 256), patch);
  const LearntPositions positions(net, name, config.pair("image_size", {224, 224}), patch,
                                  design.width);
  const Value tokens = net.to_tokens(patches);
  const Value parts =
      windows.split(net.sum(tokens, positions.of_patches(windows.grid(), true)), true);
  // Each window has a copy of the class token.
  const Value token = net.parameter(name + ".embeddings.cls_token", {1, 1, design.width});
  const Value first = net.sum(token, net.slice(positions.table, 1, 0, 1));
  const Value embeddings = net.concat({net.for_each_image(first, 3, parts), parts}, 1);

  const int64_t layers = config.size("num_hidden_layers", 12);
  const Ints selected = selected_stages(config, layers);
  Ints windowed;
  for (int64_t i = 0; i < selected.back(); ++i) {
    if (!std::ranges::binary_search(selected, i)) windowed.push_back(i);
  }
  windowed = config.integers("window_block_indexes", windowed, 0, layers);
  const std::vector<Value> stages = windows.encode(embeddings, name, layers, windowed, design);
  std::vector<Features> maps;
  const std::string norm = name + ".layernorm";
  for (const int64_t stage : selected) {
    Value x = stages[stage];
    if (config.flag("apply_layernorm", true))
      x = net.layer_norm(x, norm, design.width, design.epsilon);
    maps.push_back(windows.merge(net.slice(x, 1, 1, kToEnd)));
  }
  return maps;
}

std::vector<Features> add_lw_detr_vit(Layers& net, const Config& config, const std::string& name,
                                      const Value& image) {
  net.weights().rename("attention.output.weight", "attention.o_proj.weight");
  net.weights().rename("attention.output.bias", "attention.o_proj.bias");
  rename_attention(net.weights());
  LayerDesign design = windowed_layer_design(config);
  design.projections.key_bias = false;
  design.attention_norm = "layernorm_before";
  design.mlp_norm = "layernorm_after";
  design.fc1 = "intermediate.fc1";
  design.fc2 = "intermediate.fc2";
  design.attention_scale = "gamma_1";
  design.mlp_scale = "gamma_2";

  const int64_t count = config.size("num_windows", 16);
  const int64_t side = std::lround(std::sqrt(count));
  require(side * side == count, "num_windows is {}, which is no square", count);
  const int64_t patch = config.size("patch_size", 16);
  const Features patches =
      net.embed_patches(image, name + ".embeddings.projection", design.width, patch);
  Windows windows(net, patches, side, patch);
  Value tokens = net.to_tokens(patches);
  if (config.flag("use_absolute_position_embeddings", true)) {
    const LearntPositions positions(net, name, config.pair("pretrain_image_size", {224, 224}),
                                    patch, design.width);
    tokens = net.sum(tokens, positions.of_patches(windows.grid(), false));
  }

  const int64_t layers = config.size("num_hidden_layers", 12);
  const std::vector<Value> stages =
      windows.encode(windows.split(tokens, false), name, layers,
                     config.integers("window_block_indices", {}, 0, 1 << 16), design);
  std::vector<Features> maps;
  for (const int64_t stage : selected_stages(config, layers)) {
    maps.push_back(windows.merge(stages[stage]));
  }
  return maps;
}

}  // namespace besra::transformers
