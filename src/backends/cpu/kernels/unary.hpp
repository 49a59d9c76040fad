#pragma once

#include "core/isa.hpp"
#include "graph/ops.hpp"

namespace besra::cpu {

/// out = f(in scale + bias + before) + after, on a block of rows. `out` may be any of the others.
struct UnaryBlock {
  int64_t rows = 0;
  int64_t columns = 0;
  const float* in = nullptr;
  int64_t in_stride = 0;
  float* out = nullptr;
  int64_t out_stride = 0;
  const float* before = nullptr;  ///< At most one of these two is set.
  const float* after = nullptr;
  int64_t residual_stride = 0;
  const float* scales = nullptr;  ///< For each column, as are the biases; both or neither.
  const float* biases = nullptr;
};

using UnaryKernel = void (*)(const op::Unary&, const UnaryBlock&);

UnaryKernel unary_kernel(Isa isa, op::Unary::Kind kind);

}  // namespace besra::cpu
