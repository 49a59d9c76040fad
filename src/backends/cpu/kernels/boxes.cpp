// The inner loops of non-maximum suppression and RoiAlign.
#include "backends/cpu/kernels/boxes.hpp"

#include "core/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/boxes.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace besra::cpu::HWY_NAMESPACE {
namespace {

static_assert(kLanes <= BoxColumns::kPadding);

int64_t find_overlapping(const BoxColumns& boxes, int64_t first, const Box& box) {
  const int64_t stride = boxes.stride;
  for (int64_t i = first; i < boxes.count; i += kLanes) {
    const float* at = boxes.data + i;
    const auto across = hn::And(load(at) < splat(box.x2), load(at + 2 * stride) > splat(box.x1));
    const auto down =
        hn::And(load(at + stride) < splat(box.y2), load(at + 3 * stride) > splat(box.y1));
    const int64_t lane = hn::FindFirstTrue(Tag(), hn::And(across, down));
    if (lane >= 0) return i + lane;
  }
  return boxes.count;
}

template <int kVectors, class Lanes>
HWY_INLINE void pool_channels(const float* map, std::span<const BinTap> rows,
                              std::span<const BinTap> columns, float* out, const Lanes& lanes) {
  V sums[kVectors];
  BESRA_UNROLL
  for (int v = 0; v < kVectors; ++v) sums[v] = splat(0);
  for (const BinTap& row : rows) {
    for (const BinTap& column : columns) {
      const float* pixel = map + row.offset + column.offset;
      const V weight = splat(row.weight * column.weight);
      BESRA_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[v] = fma(weight, lanes.load(pixel + v * kLanes), sums[v]);
      }
    }
  }
  BESRA_UNROLL
  for (int v = 0; v < kVectors; ++v) lanes.store(sums[v], out + v * kLanes);
}

void pool_bin(const float* map, std::span<const BinTap> rows, std::span<const BinTap> columns,
              int64_t channels, float* out) {
  constexpr int kVectors = kRegisters / 2;
  int64_t c = 0;
  for (; c + kVectors * kLanes <= channels; c += kVectors * kLanes) {
    pool_channels<kVectors>(map + c, rows, columns, out + c, Whole());
  }
  for (; c + kLanes <= channels; c += kLanes) {
    pool_channels<1>(map + c, rows, columns, out + c, Whole());
  }
  if (c < channels) pool_channels<1>(map + c, rows, columns, out + c, Partial(channels - c));
}

BoxKernels kernels() { return {&find_overlapping, &pool_bin}; }

}  // namespace
}  // namespace besra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace besra::cpu {

BoxKernels box_kernels(Isa isa) { return BESRA_FOR_ISA(isa, kernels)(); }

}  // namespace besra::cpu
#endif
