// The host's side of kernels/mlp.cu.

#include "backends/cuda/conv/launchers/mlp.hpp"

#include "backends/cuda/conv/launchers/wgmma.hpp"

namespace besra::cuda {
namespace {

constexpr int kHiddenChunk = 64;
constexpr int kMlpProducerRegisters = 24;
constexpr int kMostHiddenChannels = 2048;
/// For each multiprocessor. With fewer, the map between the layers stays in the L2 cache, and tuned
/// tiles fill the GPU better.
constexpr int64_t kLeastJoinedPixels = 372;

struct MlpPlan {
  explicit MlpPlan(const MlpProblem& problem) : first(problem.first), second(problem.second) {
    first.norm_epsilon.reset();  // The kernel normalises the pixels, so the filters stay as given.
    const int residual = second.has_residual() ? tile_filters * second.residual.bytes / 8 : 0;
    const int input = first.channels / 4;
    // A chunk takes 32 registers for its sums, and 16 for their activations.
    registers =
        tile_filters / 2 + 16 + std::max({input + 32, residual + 32, residual + input}) + 28;
    warpgroups = registers <= consumer_registers(3) ? 3 : 2;
  }

  int stages(const DeviceInfo& device) const {
    return std::min(chunks, (device.shared_bytes_per_block - constant_bytes - 1024) / stage_bytes);
  }

  static int consumer_registers(int consumers) {
    const int all = conv::register_limit(4 * (consumers + 1), 1) * (consumers + 1);
    return (all - kMlpProducerRegisters) / consumers / 8 * 8;
  }

  conv::Geometry first, second;
  int tile_filters = static_cast<int>(round_up(second.filters, 8));
  int chunks = first.filters / kHiddenChunk;
  int stage_bytes = 2 * kHiddenChunk * (first.channels + tile_filters);
  int bias_bytes = static_cast<int>(conv::bias_bytes(second, tile_filters));
  int constant_bytes = bias_bytes + 4 * first.filters;
  int registers, warpgroups;
};

/// The channel that the kernel's loads put at place `index` of step number `step`.
int channel_at(int step, int index) {
  return step / 2 * 32 + index % 8 / 2 * 8 + step % 2 * 4 + index / 8 * 2 + index % 2;
}

}  // namespace

bool can_join(const MlpProblem& problem, const DeviceInfo& device) {
  using enum op::Unary::Kind;
  const conv::Geometry first(problem.first);
  const conv::Geometry second(problem.second);
  const auto is_linear = [](const conv::Geometry& layer) {
    return layer.is_pointwise && layer.groups == 1 && layer.input.bytes == 2;
  };
  // These activations keep infinities, so the second layer notices an overflow in either's input.
  const op::Unary::Kind kind = first.conv.activation.kind;
  if (!device.has_wgmma || !is_linear(first) || !is_linear(second) || first.has_residual() ||
      first.scales_sums() || second.norm_epsilon ||
      (kind != kGelu && kind != kGeluTanh && kind != kSilu) || first.input.alignment != 8 ||
      first.channels % 32 != 0 || first.channels > 256 || first.filters % kHiddenChunk != 0 ||
      first.filters > kMostHiddenChannels || second.filters > 256) {
    return false;
  }
  const MlpPlan plan(problem);
  return plan.registers <= MlpPlan::consumer_registers(2) &&
         plan.stages(device) >= std::min(plan.chunks, 3);
}

bool is_worth_joining(const MlpProblem& problem, const DeviceInfo& device) {
  const Shape& input = problem.first.input_shape;
  return can_join(problem, device) &&
         extent_between(input, 0, 3) >= kLeastJoinedPixels * device.multiprocessors &&
         problem.first.filters >= 2 * std::max(input[3], problem.second.filters);
}

std::vector<std::byte> pack_mlp_weights(const MlpProblem& problem,
                                        std::span<const Tensor> constants) {
  const MlpPlan plan(problem);
  const conv::Weights first(plan.first, constants[0], constants[1]);
  const conv::Weights second(plan.second, constants[2], constants[3]);
  const int run = conv::run_fragments(plan.second, plan.tile_filters);
  std::vector<std::uint16_t> halves;
  for (int chunk = 0; chunk < plan.first.filters; chunk += kHiddenChunk) {
    for (int step = 0; step < plan.first.channels / 16; ++step) {
      conv::pack_wgmma_step(halves, kHiddenChunk, [&](int row, int index) {
        return first.bits_at(0, chunk + row, 2 * channel_at(step, index), 0);
      });
    }
    for (int channel = chunk; channel < chunk + kHiddenChunk; channel += 16) {
      conv::pack_wgmma_step(halves, plan.tile_filters, [&](int row, int index) {
        return second.bits_at(0, conv::filter_of_column(row, plan.tile_filters / 8, run),
                              2 * (channel + index), 0);
      });
    }
  }
  std::vector<std::byte> packed = conv::after_bias(
      plan.second, second, plan.tile_filters, std::as_bytes(constants[1].values<const float>()));
  std::ranges::copy(std::as_bytes(std::span(halves)), std::back_inserter(packed));
  return packed;
}

std::string mlp_packing_key(const MlpProblem& problem) {
  return fmt::format("mlp {} {}", size_of(problem.second.output.dtype),
                     conv_packing_key(problem.second, {ConvTactic::kPlain}));
}

Launch mlp_launch(const MlpProblem& problem, const DeviceInfo& device,
                  const ConvAddresses& addresses, ConvOrder order) {
  const MlpPlan plan(problem);
  const int bias_offset = plan.stages(device) * plan.stage_bytes;
  const int barriers_offset = bias_offset + plan.constant_bytes;
  conv::Specialization source(plan.second);
  source.define({{"kDepth", plan.first.channels},
                 {"kDepthStride", plan.first.input.stride},
                 {"kFirstActivation", plan.first.conv.activation.kind},
                 {"kFirstNormalizes", problem.first.norm_epsilon.has_value()},
                 {"kFirstEpsilonBits", std::bit_cast<int>(problem.first.norm_epsilon.value_or(0))},
                 {"kTileFilters", plan.tile_filters},
                 {"kRunFragments", conv::run_fragments(plan.second, plan.tile_filters)},
                 {"kConsumerWarpgroups", plan.warpgroups},
                 {"kConsumerRegisters", MlpPlan::consumer_registers(plan.warpgroups)},
                 {"kProducerRegisters", kMlpProducerRegisters},
                 {"kStages", plan.stages(device)},
                 {"kBiasOffset", bias_offset},
                 {"kBiasBytes", plan.bias_bytes},
                 {"kConstantBytes", plan.constant_bytes},
                 {"kBarriersOffset", barriers_offset}});
  source.append(conv::wgmma_code("multiply_first_block", kHiddenChunk, false, true));
  source.append(conv::wgmma_code("multiply_second_block", plan.tile_filters, false, true));
  const int64_t tiles = ceil_div(plan.second.output_pixels(), 64 * plan.warpgroups);
  return {.kernel = source.finish("mlp"),
          .grid = {std::min<int64_t>(tiles, device.multiprocessors)},
          .block = {128 * (plan.warpgroups + 1)},
          .shared_bytes = barriers_offset + 16 * (plan.stages(device) + 1),
          .arguments = conv::address_arguments(plan.second, {}, addresses, order),
          .programmatic = true};
}

}  // namespace besra::cuda
