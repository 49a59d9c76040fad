// Depthwise convolutions and pools.
#include "backends/cpu/kernels/window.hpp"

#include <algorithm>
#include <cmath>

#include "core/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/window.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace besra::cpu::HWY_NAMESPACE {
namespace {

enum Kind { kDepthwise, kMaximum, kSum };

template <Kind kKind, int kPixels, class Lanes>
HWY_INLINE void slide_pixels(const WindowRun& run, int64_t pixel, int64_t c, const Lanes& lanes) {
  V totals[kPixels];
  BESRA_UNROLL
  for (V& total : totals) {
    total = kKind == kDepthwise ? load(run.bias + c) : splat(kKind == kMaximum ? -INFINITY : 0);
  }
  for (int64_t y = 0; y < run.tap_rows; ++y) {
    const float* in = run.in + pixel * run.pixel_stride + y * run.tap_row_stride + c;
    int64_t tap = y * run.weight_row_stride + c;
    for (int64_t x = 0; x < run.tap_columns; ++x) {
      BESRA_UNROLL
      for (int i = 0; i < kPixels; ++i) {
        const V value = lanes.load(in + i * run.pixel_stride);
        if constexpr (kKind == kDepthwise)
          totals[i] = fma(value, load(run.weights + tap), totals[i]);
        if constexpr (kKind == kMaximum) totals[i] = at_least(totals[i], value);
        if constexpr (kKind == kSum) totals[i] = totals[i] + value;
      }
      in += run.tap_column_stride;
      tap += run.weight_column_stride;
    }
  }
  float* out = run.out + pixel * run.out_stride + c;
  BESRA_UNROLL
  for (int i = 0; i < kPixels; ++i) {
    lanes.store(kKind == kSum ? totals[i] * splat(run.scale) : totals[i], out + i * run.out_stride);
  }
}

template <Kind kKind, int kPixels>
HWY_NOINLINE void slide_by(const WindowRun& shared) {
  const WindowRun run = shared;  // The stores cannot alias a copy.
  const int64_t body = run.channels / kLanes * kLanes;
  const Partial tail(run.channels - body);
  for (int64_t next = 0; next < run.pixels; next += kPixels) {
    // The last group overlaps the one before.
    const int64_t pixel = std::min(next, run.pixels - kPixels);
    for (int64_t c = 0; c < body; c += kLanes) slide_pixels<kKind, kPixels>(run, pixel, c, Whole());
    if (body < run.channels) slide_pixels<kKind, kPixels>(run, pixel, body, tail);
  }
}

template <Kind kKind>
void slide(const WindowRun& run) {
  if (run.pixels >= 8 && (run.pixels >= 24 || (run.pixels - 1) % 8 >= 4)) {
    slide_by<kKind, 8>(run);
  } else if (run.pixels >= 4) {
    slide_by<kKind, 4>(run);
  } else {
    slide_by<kKind, 1>(run);
  }
}

WindowKernels kernels() { return {&slide<kDepthwise>, &slide<kMaximum>, &slide<kSum>}; }

}  // namespace
}  // namespace besra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace besra::cpu {

WindowKernels window_kernels(Isa isa) { return BESRA_FOR_ISA(isa, kernels)(); }

}  // namespace besra::cpu
#endif
