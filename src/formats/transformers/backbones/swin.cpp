// Swin, as Transformers builds it for a backbone: maps of any size are padded to whole windows.
// Maps here are [N, H, W, C].

#include <algorithm>

#include "core/error.hpp"
#include "core/limits.hpp"
#include "formats/transformers/backbones/backbones.hpp"
#include "formats/transformers/blocks/attention.hpp"

namespace besra::transformers {
namespace {

/// Adds zeros at the bottom and the right. The rows are `axis` of four, and the columns the next.
Value padded_to_multiple(Layers& net, const Value& x, int64_t axis, int64_t multiple) {
  const Value missing =
      net.add("Mod", {net.add("Neg", {net.extents(x, axis, 2)}), net.ints({multiple})});
  std::vector<Value> pads = {net.ints(Ints(4 + axis, 0)), missing};
  if (axis == 1) pads.push_back(net.ints({0}));
  return net.add("Pad", {x, net.concat(pads, 0)});
}

/// Moves the first `count` rows and columns to the end, or the last to the start if it is negative.
Value rolled(Layers& net, Value x, int64_t count) {
  if (count == 0) return x;
  for (const int64_t axis : {1, 2}) {
    x = net.concat(
        {net.slice(x, axis, count, limits::kTensorElements), net.slice(x, axis, 0, count)}, axis);
  }
  return x;
}

class SwinStage {
 public:
  SwinStage(Layers& net, LayerDesign design, int64_t window)
      : net_(net), design_(std::move(design)), window_(window) {}

  Value add(Value x, const std::string& name, int64_t depth) {
    net_.set_scope(name);
    size_ = net_.extents(x, 1, 2);
    windows_ = net_.add("Div", {net_.sum(size_, net_.ints({window_ - 1})), net_.ints({window_})});
    for (int64_t i = 0; i < depth; ++i) {
      const std::string block = fmt::format("{}.blocks.{}", name, i);
      const std::string norm = block + ".layernorm_before";
      const std::string attention = block + ".attention";
      x = residual(net_, x, norm, design_, [&](const Value& input) {
        return attend(input, attention, i % 2 * (window_ / 2));
      });
      x = feed_forward(net_, x, block, design_);
    }
    return x;
  }

 private:
  /// [N windows, window^2, channels]
  Value partition(const Value& x, int64_t channels) {
    const Value side = net_.ints({window_});
    const Value cut =
        net_.reshape_to(x, {net_.ints({0}), net_.slice(windows_, 0, 0, 1), side,
                            net_.slice(windows_, 0, 1, 2), side, net_.ints({channels})});
    return net_.reshape(net_.permute(cut, {0, 1, 3, 2, 4, 5}), {-1, window_ * window_, channels});
  }

  Value merge(const Value& x) {
    const Value cut = net_.reshape_to(
        x, {net_.ints({-1}), windows_, net_.ints({window_, window_, design_.width})});
    const Value whole = net_.product(windows_, net_.ints({window_}));
    return net_.reshape_to(net_.permute(cut, {0, 1, 3, 2, 4, 5}),
                           {net_.ints({0}), whole, net_.ints({design_.width})});
  }

  /// [1, heads, window^2, window^2]: what each head has learned for each offset within a window.
  Value position_bias(const std::string& name) {
    const int64_t span = 2 * window_ - 1;
    const int64_t cells = window_ * window_;
    const Value table =
        net_.parameter(name + ".relative_position_bias_table", {span * span, design_.heads});
    Ints rows;
    for (int64_t from = 0; from < cells; ++from) {
      for (int64_t to = 0; to < cells; ++to) {
        const int64_t down = from / window_ - to / window_;
        rows.push_back(span * span / 2 + down * span + from % window_ - to % window_);
      }
    }
    const Value by_pair = net_.add("Gather", {table, net_.ints(rows)});
    return net_.reshape(net_.permute(by_pair, {1, 0}), {1, design_.heads, cells, cells});
  }

  /// [N windows, 1, window^2, window^2]: keeps apart the cells that only the shift brought
  /// together.
  Value shift_bias(const Value& padded, int64_t shift) {
    // Within a window, it is enough to know along which axes a cell has wrapped around.
    const auto wrapped = [&](int64_t axis, float mark) {
      const Value kept = net_.sum(net_.extents(padded, axis), net_.ints({-shift}));
      const Value zeros = net_.add("Expand", {net_.scalar(0), kept});
      return net_.concat({zeros, net_.floats(std::vector(shift, mark), {shift})}, 0);
    };
    const Value rows = net_.reshape(wrapped(1, 2), {1, -1, 1, 1});
    const Value regions = net_.sum(rows, net_.reshape(wrapped(2, 1), {1, 1, -1, 1}));
    const Value column = partition(net_.for_each_image(regions, 4, padded), 1);
    const Value same = net_.add("Equal", {column, net_.permute(column, {0, 2, 1})});
    return net_.unsqueeze(net_.scaled(net_.shifted(net_.to_float(same), -1), 100), {1});
  }

  Value attend(const Value& x, const std::string& name, int64_t shift) {
    const Value padded = padded_to_multiple(net_, x, 1, window_);
    const Value tokens = partition(rolled(net_, padded, shift), design_.width);
    Value bias = position_bias(name);
    if (shift > 0) bias = net_.sum(bias, shift_bias(padded, shift));
    const Value mixed = multi_head_attention(net_, name, {tokens, tokens, tokens, bias},
                                             design_.width, design_.heads, design_.projections);
    return net_.add(
        "Slice", {rolled(net_, merge(mixed), -shift), net_.ints({0, 0}), size_, net_.ints({1, 2})});
  }

  Layers& net_;
  LayerDesign design_;
  int64_t window_;
  Value size_;     ///< The map's height and width.
  Value windows_;  ///< How many there are down it and across it.
};

/// Halves the map, and doubles its `width`.
Value merge_patches(Layers& net, const Value& x, const std::string& name, int64_t width) {
  const Value even = padded_to_multiple(net, x, 1, 2);
  const Value half = net.add("Div", {net.extents(even, 1, 2), net.ints({2})});
  const Value cut =
      net.reshape_to(even, {net.ints({0}), net.slice(half, 0, 0, 1), net.ints({2, -1, 2, width})});
  const Value joined = net.reshape(net.permute(cut, {0, 1, 3, 4, 2, 5}), {0, 0, 0, 4 * width});
  return net.linear(net.layer_norm(joined, name + ".norm", 4 * width), name + ".reduction",
                    4 * width, 2 * width, false);
}

/// To the names of version 5, but without the module that it puts around them.
void rename_swin_weights(Weights& weights, const std::string& name) {
  weights.rename(name + ".swin", name);
  weights.ignore(name + ".layernorm");
  weights.ignore("relative_position_index");
  constexpr std::pair<std::string_view, std::string_view> kNames[] = {
      {"attention.self.query", "attention.q_proj"},
      {"attention.self.key", "attention.k_proj"},
      {"attention.self.value", "attention.v_proj"},
      {"attention.self", "attention"},
      {"attention.relative_position_bias", "attention"},
      {"attention.output.dense", "attention.o_proj"},
      {"intermediate.dense", "mlp.fc1"},
      {"output.dense", "mlp.fc2"}};
  const std::string block = name + ".encoder.layers.#.blocks.#.";
  for (const auto& [old, now] : kNames)
    weights.rename(block + std::string(old), block + std::string(now));
}

}  // namespace

std::vector<Features> add_swin(Layers& net, const Config& config, const std::string& name,
                               const Value& image) {
  rename_swin_weights(net.weights(), name);
  config.expect_flag("use_absolute_embeddings", false);
  const Ints depths = config.sizes("depths", {2, 2, 6, 2});
  const Ints heads = config.sizes("num_heads", {3, 6, 12, 24});
  require(heads.size() >= depths.size(), "backbone_config needs num_heads for each of its depths");
  const Ints selected = selected_stages(config, std::ssize(depths));
  const int64_t patch = config.size("patch_size", 4);
  const double ratio = config.has("mlp_ratio") ? config["mlp_ratio"].number() : 4;
  require(ratio > 0 && ratio <= 64, "mlp_ratio must be above 0, and at most 64");
  LayerDesign design = as_vit_layer({.width = config.size("embed_dim", 96),
                                     .activation = config.text("hidden_act", "gelu"),
                                     .epsilon = config.number("layer_norm_eps", 1e-5F)});
  design.projections = {.output = "o_proj", .qkv_bias = config.flag("qkv_bias", true)};
  design.fc1 = "mlp.fc1";
  design.fc2 = "mlp.fc2";

  net.set_scope(name);
  const Features patches = net.conv(
      {padded_to_multiple(net, image, 2, patch), 3},
      name + ".embeddings.patch_embeddings.projection",
      {.channels = design.width, .kernel = patch, .stride = patch, .padding = 0, .bias = true});
  Value x = net.layer_norm(net.permute(patches.value, {0, 2, 3, 1}), name + ".embeddings.norm",
                           design.width);
  std::vector<Features> maps;
  const auto offer = [&](int64_t stage) {
    if (std::ranges::count(selected, stage) == 0) return;
    const std::string norm = name + ".hidden_states_norms." + stage_name(stage);
    maps.push_back(
        {net.permute(net.layer_norm(x, norm, design.width), {0, 3, 1, 2}), design.width});
  };
  offer(0);
  const auto module_of = [&](int64_t i) { return fmt::format("{}.encoder.layers.{}", name, i); };
  for (int64_t i = 0; i < std::ssize(depths); ++i) {
    if (i >= selected.back()) {
      net.weights().ignore(module_of(i));
      net.weights().ignore(module_of(i - 1) + ".downsample");
      continue;
    }
    if (i > 0) {
      x = merge_patches(net, x, module_of(i - 1) + ".downsample", design.width);
      design.width *= 2;
    }
    design.heads = heads[i];
    design.hidden = static_cast<int64_t>(ratio * static_cast<double>(design.width));
    SwinStage stage(net, design, config.integer("window_size", 7, 1, 32));
    x = stage.add(x, module_of(i), depths[i]);
    offer(i + 1);
  }
  return maps;
}

}  // namespace besra::transformers
