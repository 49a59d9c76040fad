#pragma once

#include <optional>
#include <vector>

#include "core/tensor.hpp"

namespace besra::cuda::conv {

/// Rounds FP32 weights, one filter after another, to FP16's precision. Each goes to one of its two
/// neighbours, such that a filter's errors cancel. Activations are mostly positive, so rounding to
/// nearest would shift each channel, and leave a network's outputs about twice as far off.
Tensor round_filters(const Tensor& weights);

/// Takes each filter's mean off its weights. Its sum with any row is then that with the row less
/// the row's mean, so of a layer norm before it only a factor for each row is left.
Tensor center_filters(const Tensor& weights);

/// FP32 weights as numbers that suit FP16, times a step for each filter.
struct ScaledWeights {
  Tensor numbers;
  std::vector<float> steps;
};

/// The greatest Euclidean length of a filter.
double largest_filter_norm(const Tensor& weights);

/// Whether FP16 would overflow on some filter, or lose one that its bias does not drown anyway.
bool needs_filter_scales(const Tensor& weights, const Tensor& bias);

/// The steps are powers of two, so nothing is rounded.
ScaledWeights scale_filters(const Tensor& weights);

/// The numbers are integers, which FP16 holds exactly. It succeeds if the weights were once 8-bit
/// integers, as in a file that is quantised for size.
std::optional<ScaledWeights> find_integer_weights(const Tensor& weights);

}  // namespace besra::cuda::conv
