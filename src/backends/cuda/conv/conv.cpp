#include "backends/cuda/conv/conv.hpp"

#include "backends/cuda/conv/launchers/family.hpp"
#include "backends/cuda/driver/compiler.hpp"

namespace besra::cuda {
namespace {

/// In the order of ConvTactic::Family.
constexpr std::array kFamilies{&conv::kPlainFamily, &conv::kDirectFamily, &conv::kDepthwiseFamily,
                               &conv::kMmaFamily,   &conv::kWideFamily,   &conv::kWgmmaFamily};

const conv::Family& family_of(const ConvTactic& tactic) { return *kFamilies.at(tactic.family); }

std::string to_string(const ConvOperand& operand) {
  std::string text = fmt::format("{}/{}", name_of(operand.dtype), operand.pixel_stride);
  if (operand.image_stride != 0) {
    text += fmt::format("/{}/{} in bands {}/{}", operand.row_stride, operand.image_stride,
                        operand.band, operand.band_stride);
  }
  return operand.aligned ? text : text + " unaligned";
}

}  // namespace

Shape ConvProblem::output_shape() const {
  return {input_shape[0], conv.window.positions(0, input_shape[1]),
          conv.window.positions(1, input_shape[2]), filters};
}

Shape ConvProblem::residual_shape() const {
  Shape shape = output_shape();
  for (const int axis : {0, 1}) shape[1 + axis] /= residual_upsampling[axis];
  return shape;
}

bool takes_integers(const op::Conv& conv, std::span<const TensorType> inputs) {
  // Padding is read as zero bytes, which only a zero point of 0 makes right.
  const bool is_padded =
      conv.window.pad_before != std::array{0, 0} || conv.window.pad_after != std::array{0, 0};
  if (conv.integers.input_zero != 0 && is_padded) return false;
  // Other layers would leave the tensor cores, and are faster in FP16.
  const int64_t channels = inputs[1].shape[1];
  const bool is_depthwise = channels == 1 && inputs[1].shape[0] == conv.groups;
  return inputs[0].dtype != DType::kI8 || channels % 4 == 0 || is_depthwise;
}

bool takes_layer_norm(const ConvProblem& problem) {
  const conv::Geometry layer(problem);
  return layer.is_pointwise && layer.groups == 1 && layer.input.bytes == 2 &&
         layer.input.alignment == 8 && layer.channels >= 32 && !layer.has_integer_weights;
}

std::string to_string(const ConvProblem& problem) {
  const op::Conv& conv = problem.conv;
  const op::Window& window = conv.window;
  std::string text = fmt::format(
      "{} {} to {} {}, window {} stride {} dilation {} pads {} {}, groups {}, {}({}, {})",
      problem.input_shape, to_string(problem.input), problem.filters, to_string(problem.output),
      window.size, window.stride, window.dilation, window.pad_before, window.pad_after, conv.groups,
      name_of(conv.activation), conv.activation.alpha, conv.activation.beta);
  if (conv.residual != op::Conv::kNoResidual) {
    text += fmt::format(" {} adding {}",
                        conv.residual == op::Conv::kBeforeActivation ? "after" : "before",
                        to_string(problem.residual));
    if (problem.residual_upsampling != std::array{1, 1})
      text += fmt::format(" upsampled {}", problem.residual_upsampling);
  }
  const std::array zeros{conv.integers.residual.zero, conv.integers.output.zero};
  if (zeros != std::array{0, 0}) text += fmt::format(", zero points {}", zeros);
  if (problem.has_integer_weights) text += ", integer weights";
  if (problem.has_scaled_filters) text += ", scaled filters";
  if (problem.norm_epsilon) text += fmt::format(", after a layer norm({})", *problem.norm_epsilon);
  return text;
}

std::string to_string(const ConvTactic& tactic) {
  constexpr std::array kChainNames{"tail", "tiles", "stem", "stem_pool"};
  std::string text(tactic.family < ConvTactic::kTail
                       ? family_of(tactic).name
                       : kChainNames.at(tactic.family - ConvTactic::kTail));
  for (const int parameter : tactic.parameters) text += fmt::format(" {}", parameter);
  return tactic.is_spread ? text + " spread" : text;
}

std::vector<conv::Candidate> conv::all_candidates(const ConvProblem& problem,
                                                  const DeviceInfo& device) {
  const Geometry layer(problem);
  std::vector<Candidate> candidates;
  for (const Family* family : kFamilies) {
    if (layer.norm_epsilon && family != &kWgmmaFamily) continue;
    std::ranges::move(family->candidates(layer, device), std::back_inserter(candidates));
  }
  return candidates;
}

std::vector<std::byte> pack_conv_weights(const ConvProblem& problem, const ConvTactic& tactic,
                                         const Tensor& weights, const Tensor& bias) {
  const conv::Geometry layer(problem);
  return family_of(tactic).pack(layer, tactic, conv::Weights(layer, weights, bias));
}

std::string conv_packing_key(const ConvProblem& problem, const ConvTactic& tactic) {
  const conv::Geometry layer(problem);
  const op::Integers& integers = problem.conv.integers;
  std::string scales = fmt::format("{} {}", integers.input_zero, layer.folded_levels());
  for (const auto* list :
       {&integers.sum_scales, &integers.residual.scales, &integers.output.scales}) {
    scales +=
        fingerprint({reinterpret_cast<const char*>(list->data()), list->size() * sizeof(float)});
  }
  return fmt::format("{} {} {} {} {} {} {}", family_of(tactic).name, layer.input.bytes,
                     layer.scales_sums(), layer.norm_epsilon.has_value(), layer.groups,
                     family_of(tactic).packing(layer, tactic), scales);
}

Launch conv_kernel(const ConvProblem& problem, const ConvTactic& tactic) {
  const conv::Geometry layer(problem);
  Launch launch = family_of(tactic).kernel(layer, tactic);
  launch.work = layer.work();
  return launch;
}

Launch conv_launch(const ConvProblem& problem, const ConvTactic& tactic,
                   const ConvAddresses& addresses, ConvOrder order) {
  Launch launch = conv_kernel(problem, tactic);
  launch.arguments = family_of(tactic).arguments(conv::Geometry(problem), tactic, addresses, order);
  return launch;
}

Arguments conv::address_arguments(const Geometry& /*layer*/, const ConvTactic& /*tactic*/,
                                  const ConvAddresses& addresses, ConvOrder order) {
  return Arguments::of(addresses.input, addresses.output, addresses.residual, addresses.weights,
                       static_cast<int>(order), addresses.alarms);
}

}  // namespace besra::cuda
