// The sections that pool, resize or rearrange one layer.

#include <limits>

#include "formats/darknet/importer.hpp"

namespace besra::darknet {
namespace {

/// Reshapes `x` to the shape of `like`, times `up` and divided by `down`, whatever its size.
std::string reshaped(NetworkBuilder& builder, const std::string& x, const std::string& like,
                     const Ints& up, const Ints& down) {
  const std::string scaled = builder.add("Mul", {builder.add("Shape", {like}), builder.ints(up)});
  return builder.add("Reshape", {x, builder.add("Div", {scaled, builder.ints(down)})});
}

/// Darknet's padding is the total of both sides, and the odd cell goes right and below.
Feature pooled(Importer& in, const Section& section, const char* type, int64_t antialiasing) {
  const Feature& x = in.previous();
  const int64_t stride = section.integer("stride", 1);
  const Ints strides{section.integer("stride_y", stride), section.integer("stride_x", stride)};
  const int64_t size = section.integer("size", stride);
  const int64_t padding = section.integer("padding", size - 1, 0);
  const int64_t before = padding / 2;
  const int64_t after = padding - before;
  require(after < size, "padding={} leaves windows of size {} with nothing in them", padding, size);
  require(std::min(x.height, x.width) + padding >= size, "size={} is larger than its input, {}",
          size, x.shape());
  const Ints steps = antialiasing != 0 ? Ints{1, 1} : strides;
  const Feature y{in.builder.add(type, {x.value},
                                 {{"kernel_shape", Ints{size, size}},
                                  {"strides", steps},
                                  {"pads", Ints{before, before, after, after}}}),
                  x.channels, (x.height + padding - size) / steps[0] + 1,
                  (x.width + padding - size) / steps[1] + 1};
  return blurred(in, y, antialiasing, strides);
}

/// Channel g becomes the greatest of channels g, g + `channels`, and so on.
Feature pooled_in_depth(Importer& in, const Feature& x, int64_t channels) {
  require(channels <= x.channels, "out_channels={} is more than its input has", channels);
  NetworkBuilder& builder = in.builder;
  const int64_t blocks = ceil_div(x.channels, channels);
  std::string whole = x.value;
  if (const int64_t lacking = blocks * channels - x.channels; lacking > 0) {
    whole = builder.add("Pad", {whole, builder.ints({0, 0, 0, 0, 0, lacking, 0, 0}),
                                builder.scalar(-std::numeric_limits<float>::infinity())});
  }
  const std::string stacked = builder.add("Reshape", {whole, builder.ints({0, blocks, -1})});
  const std::string best = builder.add("ReduceMax", {stacked}, {{"axes", Ints{1}}});
  return {reshaped(builder, best, whole, {1, 1, 1, 1}, {1, blocks, 1, 1}), channels, x.height,
          x.width};
}

/// YOLOv5's Focus: the four phases of the picture, with the row changing fastest.
std::string focused(NetworkBuilder& builder, const std::string& x) {
  constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();
  std::vector<std::string> phases;
  for (const int64_t column : {0, 1}) {
    for (const int64_t row : {0, 1}) {
      phases.push_back(
          builder.add("Slice", {x, builder.ints({row, column}), builder.ints({kEnd, kEnd}),
                                builder.ints({2, 3}), builder.ints({2, 2})}));
    }
  }
  return builder.add("Concat", std::move(phases), {{"axis", int64_t{1}}});
}

/// YOLOv2's [reorg] runs the same loop as [reorg3d], but over the wrong shape: it takes the flat
/// input as if it had s² fewer channels and s times the width and height.
std::string misshapen(NetworkBuilder& builder, const char* type, const std::string& x, int64_t s) {
  const Ints spatial{1, 1, s, s};
  const Ints deep{1, s * s, 1, 1};
  const std::string moved =
      builder.add(type, {reshaped(builder, x, x, spatial, deep)}, {{"blocksize", s}});
  return reshaped(builder, moved, moved, deep, spatial);
}

}  // namespace

Feature blurred(Importer& in, const Feature& x, int64_t antialiasing, const Ints& strides) {
  if (antialiasing == 0) return x;
  const int64_t size = antialiasing == 2 ? 2 : 3;
  const int64_t padding = size - 2;
  require(std::min(x.height, x.width) + 2 * padding >= size, "{} is too small to blur", x.shape());
  const std::vector<float> taps =
      size == 2 ? std::vector{0.5F, 0.5F} : std::vector{0.25F, 0.5F, 0.25F};
  std::vector<float> window;
  for (const float row : taps) {
    for (const float column : taps) window.push_back(row * column);
  }
  NetworkBuilder& builder = in.builder;
  const std::string kernel =
      builder.add("Expand", {builder.weight(make_tensor({size, size}, window)),
                             builder.ints({x.channels, 1, size, size})});
  return {builder.add("Conv", {x.value, kernel},
                      {{"strides", strides}, {"pads", Ints(4, padding)}, {"group", x.channels}}),
          x.channels, (x.height + 2 * padding - size) / strides[0] + 1,
          (x.width + 2 * padding - size) / strides[1] + 1};
}

Feature maxpool(Importer& in, const Section& section) {
  refuse_keys(section, {"maxpool_zero_nonmax"});
  const int64_t channels = section.integer("out_channels", 1);
  if (!section.flag("maxpool_depth")) {
    return pooled(in, section, "MaxPool", section.integer("antialiasing", 0, 0));
  }
  refuse_keys(section, {"antialiasing"});
  section.find("size");  // Darknet ignores the window here.
  section.find("stride");
  return pooled_in_depth(in, in.previous(), channels);
}

Feature local_avgpool(Importer& in, const Section& section) {
  return pooled(in, section, "AveragePool", 0);
}

Feature avgpool(Importer& in, const Section&) {
  const Feature& x = in.previous();
  return {in.builder.add("GlobalAveragePool", {x.value}), x.channels, 1, 1};
}

Feature upsample(Importer& in, const Section& section) {
  const Feature& x = in.previous();
  const int64_t stride = section.integer("stride", 2);
  const auto factor = static_cast<float>(stride);
  NetworkBuilder& builder = in.builder;
  std::string y = builder.add(
      "Resize", {x.value, "", builder.weight(make_vector<float>({1, 1, factor, factor}))},
      {{"mode", std::string("nearest")},
       {"coordinate_transformation_mode", std::string("asymmetric")},
       {"nearest_mode", std::string("floor")}});
  if (const float scale = section.number("scale", 1); scale != 1) {
    y = builder.add("Mul", {y, builder.scalar(scale)});
  }
  return {y, x.channels, x.height * stride, x.width * stride};
}

Feature reorg(Importer& in, const Section& section) {
  const Feature& x = in.previous();
  NetworkBuilder& builder = in.builder;
  refuse_keys(section, {"flatten", "extra"});
  const bool old = section.type == "reorg";
  const bool focus = old && (in.dialect.kind != Dialect::kDarknet || !section.has("stride"));
  const int64_t s = section.integer("stride", focus ? 2 : 1);
  require(!focus || s == 2, "stride must be 2 here, where [reorg] is YOLOv5's Focus");
  const auto require_channels = [&](int64_t block) {
    require(x.channels % block == 0, "its {} channels are not a multiple of {}", x.channels, block);
  };
  if (!focus && section.flag("reverse")) {
    // Reversed, it is [reorg3d] that has the wrong shape.
    require_channels(s * s);
    if (!old) require_channels(s * s * s * s);
    return {old ? builder.add("DepthToSpace", {x.value}, {{"blocksize", s}})
                : misshapen(builder, "DepthToSpace", x.value, s),
            x.channels / (s * s), x.height * s, x.width * s};
  }
  require(x.height % s == 0 && x.width % s == 0,
          "its input, {}, must have a width and a height that are multiples of {}", x.shape(), s);
  Feature y{.channels = x.channels * s * s, .height = x.height / s, .width = x.width / s};
  if (focus) {
    y.value = focused(builder, x.value);
  } else if (old) {
    require_channels(s * s);
    y.value = misshapen(builder, "SpaceToDepth", x.value, s);
  } else {
    y.value = builder.add("SpaceToDepth", {x.value}, {{"blocksize", s}});
  }
  return y;
}

Feature softmax(Importer& in, const Section& section) {
  refuse_keys(section, {"spatial"});
  require(!section.has("tree"), ErrorCode::kUnsupported, "a class tree is not supported");
  const Feature& x = in.previous();
  const int64_t size = element_count({x.channels, x.height, x.width});
  const int64_t groups = section.integer("groups", 1);
  const float temperature = section.number("temperature", 1);
  require(size % groups == 0, "groups={} does not divide its {} inputs", groups, size);
  require(temperature > 0, "temperature must be above 0");
  NetworkBuilder& builder = in.builder;
  std::string y = builder.add("Reshape", {x.value, builder.ints({0, groups, -1})});
  if (temperature != 1) y = builder.add("Div", {y, builder.scalar(temperature)});
  y = builder.add("Reshape", {builder.add("Softmax", {y}), builder.ints({0, -1, 1, 1})});
  return {.value = y, .channels = size, .height = 1, .width = 1, .flat = true};
}

}  // namespace besra::darknet
