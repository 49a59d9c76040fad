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

/// Takes kCount pixels, or with kAcrossChannels that many vectors of one pixel.
template <Kind kKind, int kCount, bool kAcrossChannels = false, class Lanes>
HWY_INLINE void slide_pixels(const WindowRun& run, int64_t pixel, int64_t c, const Lanes& lanes) {
  constexpr int64_t kWeightStep = kAcrossChannels ? kLanes : 0;
  const int64_t in_step = kAcrossChannels ? kLanes : run.pixel_stride;
  const int64_t out_step = kAcrossChannels ? kLanes : run.out_stride;
  V totals[kCount];
  BESRA_UNROLL
  for (int i = 0; i < kCount; ++i) {
    totals[i] = kKind == kDepthwise ? load(run.bias + c + i * kWeightStep)
                                    : splat(kKind == kMaximum ? -INFINITY : 0);
  }
  for (int64_t y = 0; y < run.tap_rows; ++y) {
    const float* in = run.in + pixel * run.pixel_stride + y * run.tap_row_stride + c;
    int64_t tap = y * run.weight_row_stride + c;
    for (int64_t x = 0; x < run.tap_columns; ++x) {
      BESRA_UNROLL
      for (int i = 0; i < kCount; ++i) {
        const V value = lanes.load(in + i * in_step);
        if constexpr (kKind == kDepthwise)
          totals[i] = fma(value, load(run.weights + tap + i * kWeightStep), totals[i]);
        if constexpr (kKind == kMaximum) totals[i] = at_least(totals[i], value);
        if constexpr (kKind == kSum) totals[i] = totals[i] + value;
      }
      in += run.tap_column_stride;
      tap += run.weight_column_stride;
    }
  }
  float* out = run.out + pixel * run.out_stride + c;
  BESRA_UNROLL
  for (int i = 0; i < kCount; ++i) {
    lanes.store(kKind == kSum ? totals[i] * splat(run.scale) : totals[i], out + i * out_step);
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
    int64_t c = 0;
    if constexpr (kPixels == 1) {
      // One chain of sums would wait on itself.
      for (; c + 6 * kLanes <= body; c += 6 * kLanes) {
        slide_pixels<kKind, 6, true>(run, pixel, c, Whole());
      }
    }
    for (; c < body; c += kLanes) slide_pixels<kKind, kPixels>(run, pixel, c, Whole());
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

/// For a stride and a dilation of 1: each input is loaded once for all the taps of a row that meet
/// it.
template <int kTaps, int kPixels>
HWY_NOINLINE void slide_wide(const WindowRun& shared) {
  const WindowRun run = shared;
  for (int64_t c = 0; c < run.channels; c += kLanes) {
    for (int64_t next = 0; next < run.pixels; next += kPixels) {
      const int64_t pixel = std::min(next, run.pixels - kPixels);
      V totals[kPixels];
      BESRA_UNROLL
      for (V& total : totals) total = load(run.bias + c);
      for (int64_t y = 0; y < run.tap_rows; ++y) {
        V weights[kTaps];
        BESRA_UNROLL
        for (int x = 0; x < kTaps; ++x) {
          weights[x] =
              load(run.weights + y * run.weight_row_stride + x * run.weight_column_stride + c);
        }
        const float* in = run.in + pixel * run.pixel_stride + y * run.tap_row_stride + c;
        BESRA_UNROLL
        for (int i = 0; i < kPixels + kTaps - 1; ++i, in += run.pixel_stride) {
          const V value = load(in);
          BESRA_UNROLL
          for (int x = 0; x < kTaps; ++x) {
            if (0 <= i - x && i - x < kPixels)
              totals[i - x] = fma(value, weights[x], totals[i - x]);
          }
        }
      }
      BESRA_UNROLL
      for (int i = 0; i < kPixels; ++i)
        store(totals[i], run.out + (pixel + i) * run.out_stride + c);
    }
  }
}

template <int kTaps>
void slide_wide_evenly(const WindowRun& run) {
  const auto overlap = [&](int64_t pixels) { return pixels - 1 - (run.pixels - 1) % pixels; };
  run.pixels >= 9 && overlap(9) <= overlap(7) ? slide_wide<kTaps, 9>(run)
                                              : slide_wide<kTaps, 7>(run);
}

void slide_depthwise(const WindowRun& run) {
  if (run.pixels >= 7 && run.pixel_stride == run.tap_column_stride && run.channels % kLanes == 0) {
    if (run.tap_columns == 7) return slide_wide_evenly<7>(run);
    if (run.tap_columns == 5) return slide_wide_evenly<5>(run);
  }
  slide<kDepthwise>(run);
}

WindowKernels kernels() { return {&slide_depthwise, &slide<kMaximum>, &slide<kSum>}; }

}  // namespace
}  // namespace besra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace besra::cpu {

WindowKernels window_kernels(Isa isa) { return BESRA_FOR_ISA(isa, kernels)(); }

}  // namespace besra::cpu
#endif
