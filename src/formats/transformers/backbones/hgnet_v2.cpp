// HGNetV2, the backbone of D-FINE and of the smaller DEIMv2 models.

#include "core/error.hpp"
#include "formats/transformers/backbones/backbones.hpp"

namespace besra::transformers {
namespace {

struct HgStage {
  int64_t middle = 0;  ///< The channels of each layer in a block.
  int64_t channels = 0;
  int64_t blocks = 0;
  int64_t layers = 0;  ///< In each block.
  int64_t kernel = 0;
  int64_t stride = 0;  ///< Of the convolution that opens the stage, or 0 if there is none.
  bool light = false;  ///< Each layer is a pointwise and a depthwise convolution.
};

std::vector<HgStage> read_hg_stages(const Config& config) {
  std::vector<HgStage> stages(config.sizes("stage_in_channels", {48, 128, 512, 1024}).size());
  const auto expect_all = [&](const char* key, std::size_t count) {
    require(count >= stages.size(), "{} has {} values, for {} stages", key, count, stages.size());
  };
  const auto read = [&](const char* key, const Ints& absent, int64_t HgStage::* member) {
    const Ints values = config.sizes(key, absent);
    expect_all(key, values.size());
    for (std::size_t i = 0; i < stages.size(); ++i) stages[i].*member = values[i];
  };
  read("stage_mid_channels", {48, 96, 192, 384}, &HgStage::middle);
  read("stage_out_channels", {128, 512, 1024, 2048}, &HgStage::channels);
  read("stage_num_blocks", {1, 1, 3, 1}, &HgStage::blocks);
  read("stage_numb_of_layers", {6, 6, 6, 6}, &HgStage::layers);
  read("stage_kernel_size", {3, 3, 5, 5}, &HgStage::kernel);
  read("stage_downsample_strides", Ints(stages.size(), 2), &HgStage::stride);
  // By default, each of these holds from some stage on.
  const auto holds = [&](const char* key, std::size_t stage, std::size_t first) {
    if (!config.has(key)) return stage >= first;
    const std::vector<Json> flags = config[key].items();
    expect_all(key, flags.size());
    return flags[stage].flag();
  };
  for (std::size_t i = 0; i < stages.size(); ++i) {
    if (!holds("stage_downsample", i, 1)) stages[i].stride = 0;
    stages[i].light = holds("stage_light_block", i, 2);
  }
  return stages;
}

class HgNet {
 public:
  HgNet(Layers& net, const Config& config)
      : net_(net), config_(config), affine_(config.flag("use_learnable_affine_block", false)) {}

  Features stem(const Value& image, const std::string& name) {
    const Ints widths = config_.sizes("stem_channels", {3, 32, 48});
    const Ints strides = config_.sizes("stem_strides", {2, 1, 1, 2, 1});
    require(widths.size() == 3 && strides.size() == 5,
            "stem_channels must hold 3 values, and stem_strides 5");
    const std::string activation = config_.text("hidden_act", "relu");
    const Features first =
        unit({image, 3}, name + ".stem1", {widths[1], 3, strides[0]}, activation);
    Features x = unit(padded(first), name + ".stem2a", {widths[1] / 2, 2, strides[1]}, activation);
    x = unit(padded(x), name + ".stem2b", {widths[1], 2, strides[2]}, activation);
    x = net_.join({net_.pool("MaxPool", padded(first), 2, 1, 0), x});
    x = unit(x, name + ".stem3", {widths[1], 3, strides[3]}, activation);
    return unit(x, name + ".stem4", {widths[2], 1, strides[4]}, activation);
  }

  Features stage(Features x, const std::string& name, const HgStage& design) {
    if (design.stride > 0) {
      x = unit(x, name + ".downsample",
               {.channels = x.channels, .kernel = 3, .stride = design.stride, .groups = x.channels},
               "");
    }
    for (int64_t i = 0; i < design.blocks; ++i) {
      const Features result = block(x, fmt::format("{}.blocks.{}", name, i), design);
      x = {i == 0 ? result.value : net_.sum(result.value, x.value), result.channels};
    }
    return x;
  }

 private:
  Features block(const Features& input, const std::string& name, const HgStage& design) {
    std::vector<Features> all = {input};
    for (int64_t i = 0; i < design.layers; ++i) {
      const std::string layer = fmt::format("{}.layers.{}", name, i);
      Convolution convolution{design.middle, design.kernel};
      Features x = all.back();
      if (design.light) {
        x = unit(x, layer + ".conv1", {design.middle}, "");
        convolution.groups = design.middle;
      }
      all.push_back(unit(x, design.light ? layer + ".conv2" : layer, convolution));
    }
    const Features squeezed = unit(net_.join(all), name + ".aggregation.0", {design.channels / 2});
    return unit(squeezed, name + ".aggregation.1", {design.channels});
  }

  /// With zeros at the right and the bottom.
  Features padded(const Features& x) {
    return {net_.add("Pad", {x.value, net_.ints({0, 0, 0, 0, 0, 0, 1, 1})}), x.channels};
  }

  Features unit(const Features& input, const std::string& name, const Convolution& convolution,
                const std::string& activation = "relu") {
    const bool is_affine = affine_ && !activation.empty();
    // a relu(x) + b is a x + b, clipped at b. In that order, it all fuses with the convolution.
    const bool clips = is_affine && activation == "relu";
    Features x = net_.conv_norm(input, name + ".convolution", name + ".normalization", convolution,
                                clips ? "" : activation);
    if (!is_affine) return x;
    const float scale = net_.weights().get(name + ".lab.scale", {1}).values<float>()[0];
    const Value bias = net_.weight(net_.weights().get(name + ".lab.bias", {1}).reshaped({}));
    x.value = net_.sum(net_.scaled(x.value, scale), bias);
    if (clips) x.value = net_.add("Clip", {x.value, scale < 0 ? "" : bias, scale < 0 ? bias : ""});
    return x;
  }

  Layers& net_;
  const Config& config_;
  bool affine_;  ///< A learnt scale and shift follow each activation.
};

}  // namespace

std::vector<Features> add_hgnet_v2(Layers& net, const Config& config, const std::string& name,
                                   const Value& image) {
  HgNet hgnet(net, config);
  std::vector<Features> stages = {hgnet.stem(image, name + ".embedder")};
  for (const HgStage& design : read_hg_stages(config)) {
    const std::string stage = fmt::format("{}.encoder.stages.{}", name, stages.size() - 1);
    stages.push_back(hgnet.stage(stages.back(), stage, design));
  }
  std::vector<Features> maps;
  for (const int64_t stage : selected_stages(config, std::ssize(stages) - 1)) {
    maps.push_back(stages[stage]);
  }
  return maps;
}

}  // namespace besra::transformers
