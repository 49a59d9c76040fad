#pragma once

#include "backends/cpu/kernels/linear.hpp"

namespace besra::cpu {

/// Some channels of some filters, to be packed as a panel of a linear layer.
struct FilterPacking {
  MatrixRows filters;
  const float* multipliers =
      nullptr;  ///< For the panel's whole width. At 0, a filter is all zeros.
  float* out = nullptr;
  int64_t depth = 0;
  int64_t width = 0;
};

using PackFilters = void (*)(const FilterPacking&);

PackFilters filter_packing_kernel(Isa isa);

}  // namespace besra::cpu
