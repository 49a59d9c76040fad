#include "backends/cpu/kernels/filters.hpp"

#include <algorithm>

#include "core/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/filters.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace besra::cpu::HWY_NAMESPACE {
namespace {

void pack_filters(const FilterPacking& packing) {
  const FilterPacking p = packing;
  for (int64_t first = 0; first < p.width; first += kLanes) {
    float* out = p.out + first;
    const int64_t channels = first < p.filters.rows ? p.filters.columns : 0;
    for (int64_t k = channels; k < p.depth; ++k) store(splat(0), out + k * p.width);
    if (channels == 0) continue;
    const float* rows[kLanes];
    for (int i = 0; i < kLanes; ++i) {
      rows[i] = p.filters.data + std::min(first + i, p.filters.rows - 1) * p.filters.stride;
    }
    const V multiplier = load(p.multipliers + first);
    const auto is_used = multiplier > splat(0);
    for_each_column(rows, channels, [&](int64_t k, V x) {
      store(hn::IfThenElseZero(is_used, x * multiplier), out + k * p.width);
    });
  }
}

}  // namespace
}  // namespace besra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace besra::cpu {

PackFilters filter_packing_kernel(Isa isa) { return BESRA_FOR_ISA(isa, pack_filters); }

}  // namespace besra::cpu
#endif
