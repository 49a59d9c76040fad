#include "formats/transformers/resnet.hpp"

#include "core/text.hpp"

namespace besra {
namespace {

using Ints = std::vector<int64_t>;

struct Design {
  bool timm = true;  ///< The two libraries differ only in how they name the weights.
  bool bottleneck = true;
  bool dilated = false;  ///< The last stage keeps its input's size.
  int64_t stem = 64;
  Ints depths{3, 4, 6, 3};
  Ints widths{256, 512, 1024, 2048};
};

Design timm_design(const Json& config) {
  const std::string name = config["backbone"].text_or("resnet50");
  const std::string_view family = split(name, '.').at(0);
  Design design{.dilated = config["dilation"].flag_or(false)};
  if (family == "resnet18" || family == "resnet34") {
    design.bottleneck = false;
    design.widths = {64, 128, 256, 512};
  }
  if (family == "resnet18") design.depths = {2, 2, 2, 2};
  if (family == "resnet101") design.depths = {3, 4, 23, 3};
  if (family == "resnet152") design.depths = {3, 8, 36, 3};
  const bool known = family == "resnet50" || !design.bottleneck || design.depths[2] > 6;
  require(known && (design.bottleneck || !design.dilated), ErrorCode::kUnsupported,
          "the backbone {}{} is not supported; export the model to ONNX", printable(name),
          design.dilated ? " with dilation" : "");
  return design;
}

Design own_design(const Json& backbone) {
  require(backbone["model_type"].text_or("resnet") == "resnet" &&
              backbone["hidden_act"].text_or("relu") == "relu" &&
              !backbone["downsample_in_first_stage"].flag_or(false) &&
              !backbone["downsample_in_bottleneck"].flag_or(false),
          ErrorCode::kUnsupported,
          "backbone_config is not that of a plain ResNet; export the model to ONNX");
  Design design{.timm = false, .bottleneck = backbone["layer_type"].text_or("") != "basic"};
  const auto read = [&](const char* key, Ints& list, int64_t most) {
    if (!backbone[key]) return;
    list.clear();
    for (const Json& item : backbone[key].items()) list.push_back(item.integer(1, most));
  };
  read("depths", design.depths, 256);
  read("hidden_sizes", design.widths, 1 << 16);
  if (backbone["embedding_size"]) design.stem = backbone["embedding_size"].integer(1, 1 << 16);
  require(design.depths.size() == design.widths.size(),
          "backbone_config has {} depths, but {} hidden_sizes", design.depths.size(),
          design.widths.size());
  return design;
}

class ResNet {
 public:
  ResNet(NetworkBuilder& builder, const WeightSource& weights, Design design)
      : builder_(builder), weights_(weights), design_(std::move(design)) {}

  Features add(const std::string& image) {
    const Names stem = design_.timm ? Names{"conv1", "bn1"} : own_names("embedder.embedder");
    Features x = relu(convolve({image, 3}, stem, design_.stem, 7, 2));
    x.value = builder_.add(
        "MaxPool", {x.value},
        {{"kernel_shape", Ints{3, 3}}, {"strides", Ints{2, 2}}, {"pads", Ints{1, 1, 1, 1}}});
    for (std::size_t stage = 0; stage < design_.depths.size(); ++stage) {
      for (int index = 0; index < design_.depths[stage]; ++index) x = block(x, stage, index);
    }
    return x;
  }

 private:
  struct Names {
    std::string convolution, normalization;
  };

  static Names own_names(const std::string& unit) {
    return {unit + ".convolution", unit + ".normalization"};
  }

  /// The units of a block count from 1, and 0 is its shortcut.
  Names names_of(std::size_t stage, int index, int unit) const {
    if (!design_.timm) {
      return own_names(fmt::format("encoder.stages.{}.layers.{}.{}", stage, index,
                                   unit == 0 ? "shortcut" : fmt::format("layer.{}", unit - 1)));
    }
    const std::string block = fmt::format("layer{}.{}", stage + 1, index);
    if (unit == 0) return {block + ".downsample.0", block + ".downsample.1"};
    return {fmt::format("{}.conv{}", block, unit), fmt::format("{}.bn{}", block, unit)};
  }

  Features block(const Features& input, std::size_t stage, int index) {
    const bool dilated = design_.dilated && stage + 1 == design_.depths.size();
    const int64_t stride = stage > 0 && index == 0 && !dilated ? 2 : 1;
    const int64_t dilation = dilated && index > 0 ? 2 : 1;
    const int64_t width = design_.widths[stage];
    const auto names = [&](int unit) { return names_of(stage, index, unit); };
    Features shortcut = input;
    if (stride > 1 || input.channels != width)
      shortcut = convolve(input, names(0), width, 1, stride);
    Features x;
    if (design_.bottleneck) {
      x = relu(convolve(input, names(1), width / 4, 1, 1));
      x = relu(convolve(x, names(2), width / 4, 3, stride, dilation));
      x = convolve(x, names(3), width, 1, 1);
    } else {
      x = relu(convolve(input, names(1), width, 3, stride));
      x = convolve(x, names(2), width, 3, 1);
    }
    return relu({builder_.add("Add", {x.value, shortcut.value}), width});
  }

  Features relu(const Features& x) { return {builder_.add("Relu", {x.value}), x.channels}; }

  Features convolve(const Features& x, const Names& names, int64_t channels, int64_t kernel,
                    int64_t stride, int64_t dilation = 1) {
    const auto weight = [&](const std::string& name, const Shape& shape) {
      return builder_.weight(weights_("model.backbone.conv_encoder.model." + name, shape));
    };
    builder_.set_scope("backbone." + names.convolution);
    const std::string filters =
        weight(names.convolution + ".weight", {channels, x.channels, kernel, kernel});
    std::vector<std::string> inputs = {builder_.add("Conv", {x.value, filters},
                                                    {{"strides", Ints(2, stride)},
                                                     {"dilations", Ints(2, dilation)},
                                                     {"pads", Ints(4, kernel / 2 * dilation)}})};
    for (const char* part : {".weight", ".bias", ".running_mean", ".running_var"}) {
      inputs.push_back(weight(names.normalization + part, {channels}));
    }
    return {builder_.add("BatchNormalization", std::move(inputs)), channels};
  }

  NetworkBuilder& builder_;
  const WeightSource& weights_;
  Design design_;
};

}  // namespace

Features add_resnet(NetworkBuilder& builder, const Json& config, const WeightSource& weights,
                    const std::string& image) {
  const bool timm = config["use_timm_backbone"].flag_or(true);
  const Design design = timm ? timm_design(config) : own_design(config["backbone_config"]);
  return ResNet(builder, weights, design).add(image);
}

}  // namespace besra
