// Multi-scale deformable attention: the corners of a query's points are found a vector at a time,
// and then blended with vectors along the channels.
#include "backends/cpu/kernels/deformable.hpp"

#include <algorithm>
#include <cstring>

#include "core/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/deformable.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace besra::cpu::HWY_NAMESPACE {
namespace {

using PixelTag = hn::RebindToSigned<Tag>;

/// The two pixels around some places along one axis. One outside the level moves in, and weighs 0.
struct AxisCorners {
  HWY_INLINE AxisCorners(V place, V extent) {
    const V x = fma(place + splat(1), extent * splat(0.5F), splat(-0.5F));
    const V before = hn::Floor(x);
    const V fraction = x - before;
    BESRA_UNROLL
    for (int side = 0; side < 2; ++side) {
      const V pixel = before + splat(static_cast<float>(side));
      const auto is_inside = hn::And(pixel > splat(-1), pixel < extent);
      weights[side] = hn::IfThenElseZero(is_inside, side == 0 ? splat(1) - fraction : fraction);
      pixels[side] = hn::ConvertTo(PixelTag(), hn::IfThenElseZero(is_inside, pixel));
    }
  }

  hn::Vec<PixelTag> pixels[2];
  V weights[2];
};

/// Writes [corner][point], with `padded` points.
HWY_INLINE void find_corners(const DeformableQuery& q, int64_t padded) {
  const int64_t count = q.heads * q.points;
  for (int64_t i = 0; i < count; i += kLanes) {
    float last[2 * kLanes]{};
    const bool is_whole = i + kLanes <= count;
    if (!is_whole) std::memcpy(last, q.places + 2 * i, 2 * (count - i) * sizeof(float));
    V x;
    V y;
    hn::LoadInterleaved2(Tag(), is_whole ? q.places + 2 * i : last, x, y);
    const V width = load(q.levels.widths + i);
    const AxisCorners columns(x, width);
    const AxisCorners rows(y, load(q.levels.heights + i));
    const V weight = load_padded(q.weights, i, count);
    BESRA_UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      const auto pixel = hn::LoadU(PixelTag(), q.levels.first_pixels + i) +
                         rows.pixels[corner / 2] * hn::ConvertTo(PixelTag(), width) +
                         columns.pixels[corner % 2];
      hn::StoreU(pixel, PixelTag(), q.corner_pixels + corner * padded + i);
      store(weight * rows.weights[corner / 2] * columns.weights[corner % 2],
            q.corner_weights + corner * padded + i);
    }
  }
}

template <class Lanes>
HWY_INLINE void blend_corners(const DeformableQuery& q, int64_t padded, int64_t head,
                              int64_t column, const Lanes& lanes) {
  const int64_t channel = head * q.depth + column;
  V sums[4] = {splat(0), splat(0), splat(0), splat(0)};
  for (int64_t point = head * q.points; point < (head + 1) * q.points; ++point) {
    BESRA_UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      const int64_t at = corner * padded + point;
      const V value = lanes.load(q.values + q.corner_pixels[at] * q.heads * q.depth + channel);
      sums[corner] = fma(splat(q.corner_weights[at]), value, sums[corner]);
    }
  }
  lanes.store((sums[0] + sums[1]) + (sums[2] + sums[3]), q.out + channel);
}

void attend_to_points(const DeformableQuery& query) {
  const DeformableQuery q = query;
  const int64_t padded = (q.heads * q.points + kLanes - 1) / kLanes * kLanes;
  find_corners(q, padded);
  const int64_t body = q.depth / kLanes * kLanes;
  const Partial tail(q.depth - body);
  for (int64_t head = 0; head < q.heads; ++head) {
    for (int64_t i = 0; i < body; i += kLanes) blend_corners(q, padded, head, i, Whole());
    if (body < q.depth) blend_corners(q, padded, head, body, tail);
  }
}

}  // namespace
}  // namespace besra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace besra::cpu {

DeformableKernel deformable_kernel(Isa isa) { return BESRA_FOR_ISA(isa, attend_to_points); }

}  // namespace besra::cpu
#endif
