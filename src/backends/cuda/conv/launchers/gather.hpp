#pragma once

// Convolutions at the pixels in a list: see kernels/gather.cu. They are not tuned, since their work
// depends on the picture.

#include "backends/cuda/conv/conv.hpp"
#include "backends/cuda/conv/kernels/gather_arguments.cuh"

namespace besra::cuda {

constexpr int kMostGatheredLayers = 8;  ///< In one launch.

/// Whether the kernel takes the convolution, which must keep the size of its map.
bool can_gather(const op::Conv& conv);
bool can_gather(const ConvProblem& problem);

/// The least time of a launch: that of its smallest tile. `depth_bytes` are those of one window.
double gather_latency_cycles(int64_t depth_bytes, const DeviceInfo& device);

/// Equal for the problems that can share a launch.
std::string gather_key(const ConvProblem& problem);

/// As pack_conv_weights() and conv_packing_key().
std::vector<std::byte> pack_gather_weights(const ConvProblem& problem, const DeviceInfo& device,
                                           const Tensor& weights, const Tensor& bias);
std::string gather_packing_key(const ConvProblem& problem, const DeviceInfo& device);

/// `problem` is that of any of the layers.
Launch gather_launch(const ConvProblem& problem, const DeviceInfo& device,
                     std::span<const GatheredLayer> layers, Address alarms);

}  // namespace besra::cuda
