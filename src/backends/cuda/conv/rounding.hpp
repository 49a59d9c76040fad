#pragma once

#include <optional>
#include <vector>

#include "core/tensor.hpp"

namespace besra::cuda::conv {

/// Rounds FP32 weights, one filter after another, to FP16's precision. Each goes to one of its two
/// neighbours, such that a filter's errors cancel. Activations are mostly positive, so rounding to
/// nearest would shift each channel, and leave a network's outputs about twice as far off.
Tensor round_filters(const Tensor& weights);

/// FP32 weights as integers, which FP16 holds exactly, and a step for each filter.
struct IntegerWeights {
  Tensor numbers;
  std::vector<float> steps;
};

/// Finds that form if the weights were once 8-bit integers, as in a file that is quantised for
/// size.
std::optional<IntegerWeights> find_integer_weights(const Tensor& weights);

}  // namespace besra::cuda::conv
