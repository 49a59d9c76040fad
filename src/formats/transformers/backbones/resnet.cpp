// ResNets, as timm and Transformers build them. The two differ mainly in their weights' names.

#include <algorithm>
#include <array>
#include <utility>

#include "core/text.hpp"
#include "formats/transformers/backbones/backbones.hpp"

namespace besra::transformers {
namespace {

struct ResNetDesign {
  bool timm = true;
  bool bottleneck = true;
  int64_t stem = 64;
  Ints depths{3, 4, 6, 3};
  Ints widths{256, 512, 1024, 2048};
  int64_t groups = 1;
  int64_t group_width = 64;    ///< Within the bottlenecks of a stage of width 256.
  int64_t output_stride = 32;  ///< In timm, the stages past it dilate and keep their input's size.
  std::string activation = "relu";  ///< After the stem and after each block.
  bool strides_first_stage = false;
  bool strides_first_unit = false;  ///< Of a bottleneck, and not its 3x3.
  /// RT-DETR's ResNet-D has a stem of three 3x3 convolutions, and shortcuts that pool to halve.
  bool variant_d = false;
};

struct TimmResNet {
  std::string_view name;
  std::array<int64_t, 4> depths;
  bool bottleneck = true;
  int64_t groups = 1;
  int64_t group_width = 64;
};

constexpr TimmResNet kTimmResNets[] = {{"resnet18", {2, 2, 2, 2}, false},
                                       {"resnet34", {3, 4, 6, 3}, false},
                                       {"resnet26", {2, 2, 2, 2}},
                                       {"resnet50", {3, 4, 6, 3}},
                                       {"resnet101", {3, 4, 23, 3}},
                                       {"resnet152", {3, 8, 36, 3}},
                                       {"resnet200", {3, 24, 36, 3}},
                                       {"wide_resnet50_2", {3, 4, 6, 3}, true, 1, 128},
                                       {"wide_resnet101_2", {3, 4, 23, 3}, true, 1, 128},
                                       {"resnext50_32x4d", {3, 4, 6, 3}, true, 32, 4},
                                       {"resnext101_32x4d", {3, 4, 23, 3}, true, 32, 4},
                                       {"resnext101_32x8d", {3, 4, 23, 3}, true, 32, 8},
                                       {"resnext101_64x4d", {3, 4, 23, 3}, true, 64, 4}};

class ResNet {
 public:
  ResNet(Layers& net, std::string name, ResNetDesign design)
      : net_(net), name_(std::move(name)), design_(std::move(design)) {}

  std::vector<Features> add(const Value& image, const Ints& selected) {
    const Features stem = add_stem({image, 3});
    Features x = net_.pool("MaxPool", stem, 3, 2, 1);
    std::vector<Features> stages = {design_.timm ? stem : x};
    int64_t dilation = 1;
    for (int64_t stage = 0; stage < selected.back(); ++stage) {
      const bool dilates = design_.timm && (4 << stage) > design_.output_stride;
      const bool strides = (stage > 0 || design_.strides_first_stage) && !dilates;
      const int64_t before = std::exchange(dilation, dilates ? dilation * 2 : dilation);
      x = block(x, stage, 0, strides ? 2 : 1, before, dilation);
      for (int64_t index = 1; index < design_.depths[stage]; ++index) {
        x = block(x, stage, index, 1, dilation, dilation);
      }
      stages.push_back(x);
    }
    for (int64_t stage = selected.back(); stage < std::ssize(design_.depths); ++stage) {
      net_.weights().ignore(name_ + "." + module_of(stage));
    }
    std::vector<Features> maps;
    for (const int64_t stage : selected) maps.push_back(stages[stage]);
    return maps;
  }

 private:
  struct Names {
    std::string convolution, normalization;
  };

  static Names own_names(const std::string& unit) {
    return {unit + ".convolution", unit + ".normalization"};
  }

  std::string module_of(int64_t stage) const {
    return design_.timm ? fmt::format("layer{}", stage + 1)
                        : fmt::format("encoder.stages.{}", stage);
  }

  /// The units of a block count from 1, and 0 is its shortcut.
  Names names_of(int64_t stage, int64_t index, int unit) const {
    if (!design_.timm) {
      return own_names(fmt::format("{}.layers.{}.{}", module_of(stage), index,
                                   unit == 0 ? "shortcut" : fmt::format("layer.{}", unit - 1)));
    }
    const std::string block = fmt::format("{}.{}", module_of(stage), index);
    if (unit == 0) return {block + ".downsample.0", block + ".downsample.1"};
    return {fmt::format("{}.conv{}", block, unit), fmt::format("{}.bn{}", block, unit)};
  }

  Features add_stem(Features x) {
    if (!design_.variant_d) {
      const Names names = design_.timm ? Names{"conv1", "bn1"} : own_names("embedder.embedder");
      return unit(x, names, {design_.stem, 7, 2}, design_.activation);
    }
    for (int i = 0; i < 3; ++i) {
      x = unit(x, own_names(fmt::format("embedder.embedder.{}", i)),
               {i < 2 ? design_.stem / 2 : design_.stem, 3, i == 0 ? 2 : 1}, design_.activation);
    }
    return x;
  }

  Features add_shortcut(const Features& x, int64_t stage, int64_t index, int64_t stride) {
    const int64_t width = design_.widths[stage];
    const bool widens = x.channels != width;
    if (design_.variant_d && (design_.bottleneck ? stride > 1 : widens)) {
      const std::string name = fmt::format("{}.layers.{}.shortcut", module_of(stage), index);
      net_.set_scope("backbone." + name);
      const Value pooled = net_.add(
          "AveragePool", {x.value},
          {{"kernel_shape", Ints{2, 2}}, {"strides", Ints{2, 2}}, {"ceil_mode", int64_t{1}}});
      return unit({pooled, x.channels}, own_names(name + ".1"), {width});
    }
    const bool projects =
        stride > 1 || widens || (design_.variant_d && !design_.bottleneck && index == 0);
    return projects ? unit(x, names_of(stage, index, 0), {width, 1, stride}) : x;
  }

  Features block(const Features& input, int64_t stage, int64_t index, int64_t stride,
                 int64_t first_dilation, int64_t dilation) {
    const int64_t width = design_.widths[stage];
    const auto names = [&](int unit) { return names_of(stage, index, unit); };
    const Features shortcut = add_shortcut(input, stage, index, stride);
    Features x;
    if (design_.bottleneck) {
      const int64_t inner = width * design_.group_width / 256 * design_.groups;
      const int64_t early = design_.strides_first_unit ? stride : 1;
      x = unit(input, names(1), {inner, 1, early}, "relu");
      x = unit(x, names(2), {inner, 3, stride / early, first_dilation, design_.groups}, "relu");
      x = unit(x, names(3), {width});
    } else {
      x = unit(input, names(1), {width, 3, stride, first_dilation}, "relu");
      x = unit(x, names(2), {width, 3, 1, dilation});
    }
    return {net_.activate(net_.sum(x.value, shortcut.value), design_.activation), width};
  }

  Features unit(const Features& x, const Names& names, Convolution convolution,
                const std::string& activation = {}) {
    convolution.scope = "backbone." + names.convolution;  // As calibration tables have it.
    return net_.conv_norm(x, name_ + "." + names.convolution, name_ + "." + names.normalization,
                          convolution, activation);
  }

  Layers& net_;
  std::string name_;
  ResNetDesign design_;
};

}  // namespace

std::vector<Features> add_timm_backbone(Layers& net, const Config& config, const std::string& name,
                                        const Value& image) {
  const std::string model = config["backbone"].text();
  // What follows a dot names the weights that training began with.
  const auto* const known =
      std::ranges::find(kTimmResNets, model.substr(0, model.find('.')), &TimmResNet::name);
  if (known == std::end(kTimmResNets))
    refuse(fmt::format("timm's backbone '{}'", printable(model)));
  config.expect_flag("features_only", true);
  ResNetDesign design{.bottleneck = known->bottleneck,
                      .depths = {known->depths.begin(), known->depths.end()},
                      .groups = known->groups,
                      .group_width = known->group_width,
                      .output_stride = config.integer("output_stride", 32, 8, 32)};
  require(32 % design.output_stride == 0, "output_stride must be 8, 16 or 32");
  if (!design.bottleneck) design.widths = {64, 128, 256, 512};
  return ResNet(net, name, design).add(image, selected_stages(config, 4));
}

std::vector<Features> add_resnet(Layers& net, const Config& config, const std::string& name,
                                 const Value& image) {
  const bool basic = config.text("layer_type", "") == "basic";
  if (!basic) config.expect_text("layer_type", "bottleneck");
  const ResNetDesign design{.timm = false,
                            .bottleneck = !basic,
                            .stem = config.size("embedding_size", 64),
                            .depths = config.sizes("depths", ResNetDesign().depths),
                            .widths = config.sizes("hidden_sizes", ResNetDesign().widths),
                            .activation = config.text("hidden_act", "relu"),
                            .strides_first_stage = config.flag("downsample_in_first_stage", false),
                            .strides_first_unit = config.flag("downsample_in_bottleneck", false),
                            .variant_d = config.text("model_type", "") == "rt_detr_resnet"};
  require(design.depths.size() == design.widths.size(),
          "backbone_config has {} depths, but {} hidden_sizes", design.depths.size(),
          design.widths.size());
  return ResNet(net, name, design).add(image, selected_stages(config, std::ssize(design.depths)));
}

}  // namespace besra::transformers
