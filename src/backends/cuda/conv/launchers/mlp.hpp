#pragma once

// Two pointwise layers as one launch on a Hopper GPU. A narrow MLP would otherwise spend its time
// on writing and reading the wide map between them. Its one kernel has nothing to tune.

#include "backends/cuda/conv/conv.hpp"

namespace besra::cuda {

/// The first layer's output is the second's input, and is never stored.
struct MlpProblem {
  ConvProblem first;
  ConvProblem second;
};

/// Whether the kernel can run the layers.
bool can_join(const MlpProblem& problem, const DeviceInfo& device);
/// Whether it is likely to beat two launches, which takes enough pixels to fill the GPU.
bool is_worth_joining(const MlpProblem& problem, const DeviceInfo& device);

/// `constants` are the first layer's weights and bias, then the second's.
std::vector<std::byte> pack_mlp_weights(const MlpProblem& problem,
                                        std::span<const Tensor> constants);
/// Equal for two problems only if they pack the same constants into the same bytes.
std::string mlp_packing_key(const MlpProblem& problem);

/// The input is the first layer's, and the output and the residual are the second's.
Launch mlp_launch(const MlpProblem& problem, const DeviceInfo& device,
                  const ConvAddresses& addresses, ConvOrder order);

}  // namespace besra::cuda
