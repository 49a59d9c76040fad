#include "backends/cuda/conv/launchers/plain.hpp"

#include <numeric>

#include "backends/cuda/conv/kernels/plain.cuh"
#include "backends/cuda/conv/launchers/family.hpp"

namespace besra::cuda::conv {
namespace {

Launch launch_over(std::string entry, int64_t elements) {
  return plain_launch("conv", std::move(entry), elements);
}

PlainImage image_at(Address address, const Operand& operand, int height = 0, int width = 0) {
  return {address,
          operand.stride,
          operand.bytes,
          height,
          width,
          operand.image_stride,
          operand.band_stride,
          operand.band,
          operand.row_stride};
}

PlainAxis plain_axis(const Axis& axis) {
  return {axis.input, axis.output, axis.taps, axis.stride, axis.dilation, axis.pad};
}

int64_t output_elements(const Geometry& layer) {
  return layer.output_pixels() * layer.groups * layer.filters;
}

std::vector<std::byte> pack(const Geometry& layer, const ConvTactic& /*tactic*/,
                            const Weights& weights) {
  std::vector<float> packed;
  const int depth = layer.taps() * layer.channels;
  for (int row = 0; row < depth; ++row) {
    for (int group = 0; group < layer.groups; ++group) {
      for (int filter = 0; filter < layer.filters; ++filter) {
        packed.push_back(weights.at(group, filter, row % layer.channels, row / layer.channels));
      }
    }
  }
  const int filters = layer.groups * layer.filters;
  weights.append_constants(packed, 0, filters, filters);
  const auto bytes = std::as_bytes(std::span(packed));
  return {bytes.begin(), bytes.end()};
}

PlainConv describe(const Geometry& layer, const ConvAddresses& addresses) {
  return {
      .input = image_at(addresses.input, layer.input),
      .output = image_at(addresses.output, layer.output, layer.map_height, layer.map_width),
      .residual = image_at(addresses.residual, layer.residual),
      .weights = addresses.weights,
      .alarms = addresses.alarms,
      .image_pixels = layer.image_pixels,
      .elements = output_elements(layer),
      .y = plain_axis(layer.y),
      .x = plain_axis(layer.x),
      .groups = layer.groups,
      .channels = layer.channels,
      .filters = layer.filters,
      .scales_sums = layer.scales_sums(),
      .normalizes = layer.norm_epsilon.has_value(),
      .epsilon = layer.norm_epsilon.value_or(0),
      .activation = layer.conv.activation.kind,
      .alpha = layer.conv.activation.alpha,
      .beta = layer.conv.activation.beta,
      .residual_before = layer.conv.residual == op::Conv::kBeforeActivation,
      .residual_after = layer.conv.residual == op::Conv::kAfterActivation,
      .map_width = layer.map_width,
      .residual_upsampling_y = layer.residual_upsampling[0],
      .residual_upsampling_x = layer.residual_upsampling[1],
      .residual_zero = layer.conv.integers.residual.zero,
      .output_zero = layer.conv.integers.output.zero,
  };
}

Arguments arguments(const Geometry& layer, const ConvTactic& /*tactic*/,
                    const ConvAddresses& addresses, ConvOrder /*order*/) {
  return Arguments::of(describe(layer, addresses));
}

/// How far apart the checked pixels are, which keeps a check to about a millisecond. It shares no
/// factor with the size of a tile or a row, so every position within those gets checked.
int sampling_period(const Geometry& layer) {
  constexpr int64_t kMostProducts = int64_t{1} << 29;
  int64_t period = ceil_div(output_elements(layer) * layer.taps() * layer.channels, kMostProducts);
  while (std::gcd(period, int64_t{30} * layer.x.output * layer.y.output) != 1) ++period;
  return static_cast<int>(period);
}

}  // namespace

const Family kPlainFamily{
    .name = "plain",
    // It does not compete: it runs only where nothing else can.
    .candidates = [](const Geometry&, const DeviceInfo&) { return std::vector<Candidate>{}; },
    .pack = pack,
    .packing = [](const Geometry&, const ConvTactic&) { return std::vector<int>{}; },
    .kernel = [](const Geometry& layer,
                 const ConvTactic&) { return launch_over("conv_plain", output_elements(layer)); },
    .arguments = arguments,
};

Launch plain_launch(std::string_view folder, std::string entry, int64_t elements) {
  constexpr int kThreads = 256;
  return {.kernel = {std::move(entry),
                     fmt::format("#include \"backends/cuda/{}/kernels/plain.cu\"\n", folder)},
          .grid = {ceil_div(elements, kThreads)},
          .block = {kThreads}};
}

Launch randomize_launch(const Shape& shape, const ConvOperand& operand, Address address,
                        unsigned seed) {
  Launch launch = launch_over("conv_randomize", element_count(shape));
  const PlainImage image{address, operand.pixel_stride, static_cast<int>(size_of(operand.dtype))};
  launch.arguments =
      Arguments::of(image, static_cast<int>(shape.back()), element_count(shape), seed);
  return launch;
}

Launch verify_launch(const ConvProblem& problem, const ConvAddresses& addresses, Address differs) {
  const Geometry layer(problem);
  const bool is_exact = layer.input.bytes == 4 && layer.output.bytes == 4;
  Launch launch = launch_over("conv_verify", output_elements(layer));
  launch.arguments = Arguments::of(describe(layer, addresses), sampling_period(layer),
                                   is_exact ? 1e-4F : 2e-3F, differs);
  return launch;
}

}  // namespace besra::cuda::conv
