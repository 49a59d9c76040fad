#pragma once

#include "core/tensor.hpp"

namespace besra::cuda::conv {

/// Rounds FP32 weights, a filter after another, to FP16's precision. Each goes to one of its two
/// neighbours, such that a filter's errors cancel. Activations are mostly positive, so rounding to
/// nearest would shift each channel, and leave a network's outputs about twice as far off.
Tensor round_filters(const Tensor& weights);

}  // namespace besra::cuda::conv
