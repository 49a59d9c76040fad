#include "backends/cuda/conv/launchers/geometry.hpp"

#include <numeric>

#include "backends/cuda/conv/launchers/rounding.hpp"
#include "core/half.hpp"

namespace besra::cuda::conv {
namespace {

Axis axis_of(const op::Window& window, int axis, int64_t extent) {
  return {.input = static_cast<int>(extent),
          .output = static_cast<int>(window.positions(axis, extent)),
          .taps = window.size[axis],
          .stride = window.stride[axis],
          .dilation = window.size[axis] == 1 ? 1 : window.dilation[axis],
          .pad = window.pad_before[axis]};
}

bool keeps_pixels(const Axis& axis) {
  return axis.taps == 1 && axis.stride == 1 && axis.input == axis.output;
}

Operand operand_of(const ConvOperand& operand, int groups, int group_size) {
  require(
      operand.dtype == DType::kI8 || operand.dtype == DType::kF16 || operand.dtype == DType::kF32,
      ErrorCode::kInternal, "a convolution cannot store {}", name_of(operand.dtype));
  require(operand.band_stride == 0 || (operand.band == 1 ? operand.dtype == DType::kF32
                                                         : operand.band % 16 == 0 && groups == 1),
          ErrorCode::kInternal, "a convolution cannot store bands of {} channels", operand.band);
  const int bytes = static_cast<int>(size_of(operand.dtype));
  int64_t common = operand.aligned ? 16 / bytes : 1;
  for (const int64_t stride :
       {operand.pixel_stride, operand.image_stride, operand.band_stride, operand.row_stride}) {
    common = std::gcd(common, stride);
  }
  const auto alignment = static_cast<int>(common);
  return {bytes,
          operand.pixel_stride,
          alignment,
          groups == 1 ? alignment : std::gcd(alignment, group_size),
          operand.image_stride,
          operand.band_stride,
          operand.band,
          operand.row_stride};
}

}  // namespace

Geometry::Geometry(const ConvProblem& problem)
    : conv(problem.conv),
      batch(static_cast<int>(problem.input_shape[0])),
      y(axis_of(conv.window, 0, problem.input_shape[1])),
      x(axis_of(conv.window, 1, problem.input_shape[2])),
      image_pixels(static_cast<int>(output_pixels() / problem.images)),
      map_height(y.output),
      map_width(x.output),
      groups(conv.groups),
      channels(static_cast<int>(problem.input_shape[3] / groups)),
      filters(static_cast<int>(problem.filters / groups)),
      is_pointwise(keeps_pixels(y) && keeps_pixels(x)),
      has_integer_weights(problem.has_integer_weights),
      has_scaled_filters(problem.has_scaled_filters),
      norm_epsilon(problem.norm_epsilon),
      input(operand_of(problem.input, groups, channels)),
      output(operand_of(problem.output, groups, filters)),
      residual_upsampling(problem.residual_upsampling) {
  if (has_residual()) residual = operand_of(problem.residual, groups, filters);
  if (is_pointwise) {
    x.input = x.output = static_cast<int>(output_pixels());
    batch = y.input = y.output = 1;
  }
}

Geometry Geometry::ungrouped() const {
  Geometry layer = *this;
  if (!is_depthwise()) return layer;
  layer.channels = layer.filters = groups;
  layer.groups = 1;
  // Its weights are packed as they are, so its constants have no row of factors for them.
  layer.has_integer_weights = layer.has_scaled_filters = false;
  for (Operand* operand : {&layer.input, &layer.output, &layer.residual}) {
    operand->alignment = operand->pixel_alignment;
  }
  return layer;
}

int Geometry::folded_levels() const {
  const bool adds_integers = residual.bytes == 1 && conv.residual == op::Conv::kBeforeActivation;
  if (!is_quantized() || output.bytes != 1 || (has_residual() && !adds_integers)) return 0;
  const op::Unary::Kind kind = conv.activation.kind;
  if (kind == op::Unary::kRelu) return 127 - conv.integers.output.zero;
  return kind == op::Unary::kIdentity || kind == op::Unary::kLeakyRelu ? 1 : 0;
}

double Geometry::traffic() const {
  const double pixels = static_cast<double>(output_pixels());
  const double read = std::min(1.0 * batch * y.input * x.input, pixels * taps());
  const double added =
      has_residual() ? 1.0 * residual.bytes / (residual_upsampling[0] * residual_upsampling[1]) : 0;
  return groups * (read * channels * input.bytes + pixels * filters * (output.bytes + added));
}

Work Geometry::work() const {
  return {traffic(), 1.0 * output_pixels() * groups * filters * channels * taps(), input.bytes};
}

Specialization::Specialization(const Geometry& layer) {
  define_members(layer, "");
  define_layer("OwnLayer", layer);
}

void Specialization::define_layer(std::string_view name, const Geometry& layer, Constants more) {
  fmt::format_to(std::back_inserter(text_), "struct {} {{\n", name);
  define_members(layer, "static ");
  define(more, "static ");
  text_ += "};\n";
}

void Specialization::define_members(const Geometry& layer, std::string_view prefix) {
  const bool has_rows =
      layer.residual_upsampling != std::array{1, 1} || layer.output.row_stride != 0;
  define({{"kBatch", layer.batch},
          {"kHeight", layer.y.input},
          {"kWidth", layer.x.input},
          {"kOutputHeight", layer.y.output},
          {"kOutputWidth", layer.x.output},
          {"kImagePixels", layer.image_pixels},
          {"kWindowHeight", layer.y.taps},
          {"kWindowWidth", layer.x.taps},
          {"kStrideY", layer.y.stride},
          {"kStrideX", layer.x.stride},
          {"kDilationY", layer.y.dilation},
          {"kDilationX", layer.x.dilation},
          {"kPadY", layer.y.pad},
          {"kPadX", layer.x.pad},
          {"kGroups", layer.groups},
          {"kChannels", layer.channels},
          {"kFilters", layer.filters},
          {"kInputBytes", layer.input.bytes},
          {"kScalesSums", layer.scales_sums()},
          {"kNormalizes", layer.norm_epsilon.has_value()},
          {"kEpsilonBits", std::bit_cast<int>(layer.norm_epsilon.value_or(0))},
          {"kInputStride", layer.input.stride},
          {"kInputAlignment", layer.input.alignment},
          {"kOutputBytes", layer.output.bytes},
          {"kOutputStride", layer.output.stride},
          {"kOutputAlignment", layer.output.alignment},
          {"kOutputImageStride", layer.output.image_stride},
          {"kOutputBandStride", layer.output.band_stride},
          {"kOutputBand", layer.output.band},
          {"kOutputRowStride", layer.output.row_stride},
          // Left out where they do not matter, so that more layers have equal kernels.
          {"kMapPixels", layer.output.image_stride == 0 ? 0 : layer.map_height * layer.map_width},
          {"kMapWidth", has_rows ? layer.map_width : 0},
          {"kResidualUpsamplingY", layer.residual_upsampling[0]},
          {"kResidualUpsamplingX", layer.residual_upsampling[1]},
          {"kResidualBytes", layer.residual.bytes},
          {"kResidualStride", layer.residual.stride},
          {"kResidualAlignment", layer.residual.alignment},
          {"kResidualZero", layer.conv.integers.residual.zero},
          {"kFoldedLevels", layer.folded_levels()},
          {"kOutputZero", layer.conv.integers.output.zero},
          {"kResidualBefore", layer.conv.residual == op::Conv::kBeforeActivation},
          {"kResidualAfter", layer.conv.residual == op::Conv::kAfterActivation},
          {"kActivation", layer.conv.activation.kind},
          {"kAlphaBits", std::bit_cast<int>(layer.conv.activation.alpha)},
          {"kBetaBits", std::bit_cast<int>(layer.conv.activation.beta)}},
         prefix);
}

void Specialization::define(Constants constants, std::string_view prefix) {
  for (const auto& [name, value] : constants) {
    fmt::format_to(std::back_inserter(text_), "{}constexpr int {} = {};\n", prefix, name, value);
  }
}

KernelSource Specialization::finish(std::string_view family, std::string_view folder) const {
  // Diagnostic 177 is about the constants that this family does not use.
  return {
      fmt::format("{}_{}", folder, family),
      fmt::format("#pragma nv_diag_suppress 177\n"
                  "namespace besra::cuda {{\n{}}}\n#include \"backends/cuda/{}/kernels/{}.cu\"\n",
                  text_, folder, family)};
}

Weights::Weights(const Geometry& layer, const Tensor& weights, const Tensor& bias)
    : layer_(layer),
      sum_scales_(layer.conv.integers.sum_scales),
      bias_(bias.values<const float>()) {
  if (!layer.has_half_weights()) {
    as_floats_ = weights.to(DType::kF32);
  } else if (!layer.has_integer_weights) {
    as_floats_ = layer.norm_epsilon ? center_filters(weights) : weights;
    if (layer.has_scaled_filters) {
      ScaledWeights scaled = scale_filters(as_floats_);
      as_floats_ = scaled.numbers;
      sum_scales_ = std::move(scaled.steps);
    }
    as_floats_ = round_filters(as_floats_);
  } else if (std::optional<ScaledWeights> exact = find_integer_weights(weights)) {
    as_floats_ = exact->numbers;
    sum_scales_ = std::move(exact->steps);
  } else {
    fail(ErrorCode::kInternal, "the weights {} are not integers times a step", type_of(weights));
  }
  weights_ = as_floats_.values<const float>();
  const op::Integers& integers = layer.conv.integers;
  const auto is_scaled = [&](const Operand& operand, const std::vector<float>& scales) {
    return operand.bytes != 1 || scales.size() == bias_.size();
  };
  require(is_scaled(layer.input, integers.sum_scales) &&
              is_scaled(layer.residual, integers.residual.scales) &&
              is_scaled(layer.output, integers.output.scales),
          ErrorCode::kInternal, "an INT8 operand needs a scale for each filter");
  require(bias.size() == int64_t{layer.groups} * layer.filters &&
              weights.size() == bias.size() * layer.channels * layer.taps() &&
              weights.dtype() == (layer.is_quantized() ? DType::kI8 : DType::kF32),
          ErrorCode::kInternal, "the weights {} are not those of the convolution",
          type_of(weights));
  for (int filter = 0; filter < std::ssize(sum_scales_); ++filter)
    sum_scales_[filter] *= folded(filter);
}

float Weights::folded(int filter) const {
  const auto levels = static_cast<float>(layer_.folded_levels());
  return levels > 0 ? 1 / (levels * layer_.conv.integers.output.scales[filter]) : 1;
}

float Weights::at(int group, int filter, int channel, int tap) const {
  const float weight = given(group, filter, channel, tap);
  const float stored = layer_.has_half_weights() ? half_to_float(float_to_half(weight)) : weight;
  const bool has_factor = layer_.scales_sums() && filter < layer_.filters;
  return has_factor ? stored * sum_scales_[group * layer_.filters + filter] : stored;
}

float Weights::offset_of(int filter) const {
  const op::Integers& integers = layer_.conv.integers;
  if (integers.input_zero == 0) return bias_[filter];
  const std::size_t depth = weights_.size() / bias_.size();
  const auto own = weights_.subspan(filter * depth, depth);
  const double sum = std::accumulate(own.begin(), own.end(), 0.0);
  return static_cast<float>(bias_[filter] -
                            sum * integers.input_zero * integers.sum_scales[filter]);
}

void Weights::append_constants(std::vector<float>& packed, int first, int existing,
                               int count) const {
  const auto append_row = [&](const auto& value_at) {
    for (int index = 0; index < count; ++index) {
      packed.push_back(index < existing ? value_at(first + index) : 0);
    }
  };
  const op::Integers& integers = layer_.conv.integers;
  append_row([&](int filter) { return offset_of(filter) * folded(filter); });
  if (layer_.scales_sums()) append_row([&](int filter) { return sum_scales_[filter]; });
  if (layer_.residual.bytes == 1) {
    append_row([&](int filter) { return integers.residual.scales[filter] * folded(filter); });
  }
  if (layer_.output.bytes == 1) {
    const auto levels = static_cast<float>(layer_.folded_levels());
    append_row(
        [&](int filter) { return levels > 0 ? levels : 1 / integers.output.scales[filter]; });
  }
}

int64_t bias_bytes(const Geometry& layer, int tile_filters) {
  return round_up(
      4 * layer.filter_constants() * round_up(layer.filters, tile_filters) * layer.groups, 256);
}

std::vector<std::byte> after_bias(const Geometry& layer, const Weights& constants, int tile_filters,
                                  std::span<const std::byte> weights) {
  std::vector<float> bias;
  for (int group = 0; group < layer.groups; ++group) {
    for (int first = 0; first < layer.filters; first += tile_filters) {
      constants.append_constants(bias, group * layer.filters + first, layer.filters - first,
                                 tile_filters);
    }
  }
  bias.resize(bias_bytes(layer, tile_filters) / 4);
  std::vector<std::byte> packed(4 * bias.size() + weights.size());
  std::ranges::copy(weights, std::ranges::copy(std::as_bytes(std::span(bias)), packed.begin()).out);
  return packed;
}

int run_fragments(const Geometry& layer, int tile_filters) {
  return std::gcd(16 / layer.output.bytes, tile_filters) / 2;
}

int filter_of_column(int column, int fragments, int run_fragments) {
  const int fragment = column / 8;
  int length = run_fragments;
  while (fragment / length * length + length > fragments) length /= 2;
  const int first = fragment / length * length;
  return 8 * first + column % 8 / 2 * 2 * length + 2 * (fragment - first) + column % 2;
}

}  // namespace besra::cuda::conv
