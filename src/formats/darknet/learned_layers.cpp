// The sections that read the weights file. Each takes its arrays in the order that they are stored.

#include "formats/darknet/importer.hpp"

namespace besra::darknet {
namespace {

/// Takes γ, mean and variance, and β too if it has not come before them.
std::vector<std::string> take_normalization(Importer& in, const Section& section, int64_t channels,
                                            std::string beta) {
  if (section.flag("dontloadscales") && !beta.empty()) {
    in.warnings.push_back(fmt::format(
        "line {}: dontloadscales=1 leaves batch normalisation untrained, with a variance of 0",
        section.line));
    return {in.filled({channels}, 1), beta, in.filled({channels}, 0), in.filled({channels}, 0)};
  }
  const std::string gamma = in.take(Parameter::kScale, {channels});
  if (beta.empty()) beta = in.take(Parameter::kBias, {channels});
  const std::string mean = in.take(Parameter::kMean, {channels});
  return {gamma, beta, mean, in.take(Parameter::kVariance, {channels})};
}

std::string normalized(Importer& in, const std::string& x, std::vector<std::string> values) {
  if (values.empty()) return x;
  values.insert(values.begin(), x);
  return in.builder.add("BatchNormalization", std::move(values), {{"epsilon", in.dialect.epsilon}});
}

std::string take_kernel(Importer& in, const Shape& shape, bool transposed) {
  if (!transposed) return in.take(Parameter::kKernel, shape);
  const std::string stored =
      in.take(Parameter::kKernel, {element_count(shape) / shape[0], shape[0]});
  const std::string matrix = in.builder.add("Transpose", {stored}, {{"perm", Ints{1, 0}}});
  return in.builder.add("Reshape", {matrix, in.builder.ints(shape)});
}

Learned take_convolution(Importer& in, const Section& section, const Shape& shape) {
  const bool normalize = section.flag("batch_normalize") | section.flag("cbn");
  const int64_t filters = shape[0];
  Learned learned{.kernel_shape = shape};
  if (section.has("share_index")) {
    learned = in.layer(section.integer("share_index", {}, -Section::kLargest)).learned;
    require(learned.kernel_shape == shape,
            "share_index must name a convolution whose kernel has the same shape, {}", shape);
  } else if (in.weights.torch_order) {
    learned.kernel = in.take(Parameter::kKernel, shape);
    if (section.integer("bias", normalize ? 0 : 1, 0) != 0) {
      learned.bias = in.take(Parameter::kBias, {filters});
    }
    if (normalize) learned.normalization = take_normalization(in, section, filters, {});
  } else {
    learned.bias = in.take(Parameter::kBias, {filters});
    if (normalize) {
      learned.normalization =
          take_normalization(in, section, filters, std::exchange(learned.bias, {}));
    }
    learned.kernel = take_kernel(in, shape, section.flag("flipped"));
  }
  return learned;
}

int64_t padding_of(const Importer& in, const Section& section, int64_t size) {
  const int64_t stated = section.integer("padding", 0, 0);
  if (!section.flag("pad")) return stated;
  return in.dialect.kind == Dialect::kYolov5 ? (size - 1) / 2 : size / 2;
}

}  // namespace

Feature convolutional(Importer& in, const Section& section) {
  refuse_keys(section, {"binary", "xnor", "bin_output", "coordconv", "sway", "rotate", "stretch",
                        "stretch_sway"});
  section.find("reverse");  // It only turns gradients.
  const Feature& x = in.previous();
  const int64_t filters = section.integer("filters", 1);
  const int64_t size = section.integer("size", 1);
  const int64_t groups = section.integer("groups", 1);
  const int64_t stride = section.integer("stride", 1);
  const Ints strides{section.integer("stride_y", stride), section.integer("stride_x", stride)};
  const int64_t stated_dilation = section.integer("dilation", 1);
  const int64_t dilation = size == 1 ? 1 : stated_dilation;
  const int64_t padding = padding_of(in, section, size);
  const int64_t antialiasing = section.integer("antialiasing", 0, 0);
  require(x.channels % groups == 0 && filters % groups == 0,
          "groups={} must divide both its {} input channels and its {} filters", groups, x.channels,
          filters);
  require(dilation == 1 || 2 * padding == size - 1, ErrorCode::kUnsupported,
          "dilation needs an odd size and pad=1; otherwise Darknet's own result is undefined");
  require(std::min(x.height, x.width) + 2 * padding >= size, "size={} is larger than its input, {}",
          size, x.shape());

  const int64_t start = in.floats_taken;
  const Learned learned = take_convolution(in, section, {filters, x.channels / groups, size, size});
  std::vector<std::string> inputs{x.value, learned.kernel};
  if (!learned.bias.empty()) inputs.push_back(learned.bias);
  const Ints steps = antialiasing != 0 ? Ints{1, 1} : strides;
  const std::string sums = in.builder.add("Conv", std::move(inputs),
                                          {{"kernel_shape", Ints{size, size}},
                                           {"strides", steps},
                                           {"pads", Ints(4, padding * dilation)},
                                           {"dilations", Ints{dilation, dilation}},
                                           {"group", groups}});
  Feature y{normalized(in, sums, learned.normalization), filters,
            (x.height + 2 * padding - size) / steps[0] + 1,
            (x.width + 2 * padding - size) / steps[1] + 1};
  y = blurred(in, in.activated(section, y, "logistic"), antialiasing, strides);
  y.floats_per_channel = (in.floats_taken - start) / filters;
  y.learned = learned;
  return y;
}

Feature connected(Importer& in, const Section& section) {
  require(!in.weights.torch_order, ErrorCode::kUnsupported, "cannot be read from a .wts file");
  const Feature& x = in.previous();
  const int64_t outputs = section.integer("output", 1);
  const int64_t inputs = element_count({x.channels, x.height, x.width});
  in.needs_fixed_size |= inputs != x.channels;
  const std::string bias = in.take(Parameter::kBias, {outputs});
  const std::string kernel =
      take_kernel(in, {outputs, inputs, 1, 1}, in.weights.transposed_matrices);
  const std::string column =
      in.builder.add("Reshape", {x.value, in.builder.ints({0, inputs, 1, 1})});
  const std::string y = section.flag("batch_normalize")
                            ? normalized(in, in.builder.add("Conv", {column, kernel}),
                                         take_normalization(in, section, outputs, bias))
                            : in.builder.add("Conv", {column, kernel, bias});
  return in.activated(section,
                      {.value = y, .channels = outputs, .height = 1, .width = 1, .flat = true},
                      "logistic");
}

Feature batchnorm(Importer& in, const Section& section) {
  const Feature& x = in.previous();
  require(section.integer("filters", x.channels) == x.channels,
          "filters must equal its {} input channels", x.channels);
  std::string beta;
  if (!in.weights.torch_order) {
    beta = in.dialect.batchnorm_has_bias ? in.take(Parameter::kBias, {x.channels})
                                         : in.filled({x.channels}, 0);
  }
  // An empty section, because this layer reads its arrays whatever dontloadscales says.
  const Feature y = x.with(normalized(in, x.value, take_normalization(in, {}, x.channels, beta)));
  return in.dialect.kind == Dialect::kDarknet ? y : in.activated(section, y);
}

Feature implicit(Importer& in, const Section& section) {
  section.find("mean");  // These two only set the values that training starts from.
  section.find("std");
  const int64_t filters = section.integer("filters", 128);
  const int64_t atoms = section.integer("atoms", 1);
  const auto role = section.type == "implicit_mul" ? Parameter::kScale : Parameter::kBias;
  return {in.take(role, {1, filters, atoms, 1}), filters, atoms, 1, atoms};
}

}  // namespace besra::darknet
