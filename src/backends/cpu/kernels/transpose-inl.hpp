// Turns the columns of some rows into vectors. Included once a target.
#if defined(BESRA_CPU_TRANSPOSE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef BESRA_CPU_TRANSPOSE_INL
#undef BESRA_CPU_TRANSPOSE_INL
#else
#define BESRA_CPU_TRANSPOSE_INL
#endif

#include "backends/cpu/kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace besra::cpu::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
/// Four numbers from every fourth of `rows`.
template <class D>
HWY_INLINE hn::Vec<D> load_quads(D tag, const float* const* rows, int64_t column) {
  constexpr int kCount = static_cast<int>(hn::MaxLanes(D()));
  if constexpr (kCount == 4) {
    return hn::LoadU(tag, *rows + column);
  } else {
    const hn::Half<D> half;
    return hn::Combine(tag, load_quads(half, rows + kCount / 2, column),
                       load_quads(half, rows, column));
  }
}

#endif

/// Calls visit(column, its numbers) for each column of kLanes rows.
template <class Visit>
HWY_INLINE void for_each_column(const float* const* rows, int64_t columns, const Visit& visit) {
  int64_t column = 0;
#if HWY_TARGET != HWY_SCALAR
  for (; column + 4 <= columns; column += 4) {
    V v[4];
    BESRA_UNROLL
    for (int i = 0; i < 4; ++i) v[i] = load_quads(Tag(), rows + i, column);
    const V low_even = hn::InterleaveLower(Tag(), v[0], v[2]);
    const V low_odd = hn::InterleaveLower(Tag(), v[1], v[3]);
    const V high_even = hn::InterleaveUpper(Tag(), v[0], v[2]);
    const V high_odd = hn::InterleaveUpper(Tag(), v[1], v[3]);
    visit(column, hn::InterleaveLower(Tag(), low_even, low_odd));
    visit(column + 1, hn::InterleaveUpper(Tag(), low_even, low_odd));
    visit(column + 2, hn::InterleaveLower(Tag(), high_even, high_odd));
    visit(column + 3, hn::InterleaveUpper(Tag(), high_even, high_odd));
  }
#endif
  for (; column < columns; ++column) {
    float lanes[kLanes];
    for (int i = 0; i < kLanes; ++i) lanes[i] = rows[i][column];
    visit(column, load(lanes));
  }
}

}  // namespace besra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
