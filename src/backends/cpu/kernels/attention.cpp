#include "backends/cpu/kernels/attention.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/attention.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace besra::cpu::HWY_NAMESPACE {
namespace {

/// Rounds both to the nearest BF16.
HWY_INLINE V as_bf16_pairs(V low, V high) {
  const hn::RebindToUnsigned<Tag> tag;
  const auto half = hn::Set(tag, 0x8000);
  return hn::BitCast(Tag(), hn::OrAnd(hn::ShiftRight<16>(hn::BitCast(tag, low) + half),
                                      hn::BitCast(tag, high) + half, hn::Set(tag, 0xffff0000)));
}

template <bool kIsBf16>
void pack_rows(const TokenRows& given, float scale, float* out, int64_t stride) {
  const TokenRows in = given;
  const V factor = splat(scale);
  for (int64_t row = 0; row < in.count; ++row, out += stride) {
    const float* x = in[row];
    const auto at = [&](int64_t i) { return load_padded(x, i, in.columns) * factor; };
    if constexpr (kIsBf16) {
      for (int64_t group = 0; group < in.columns; group += kPairGroup) {
        for (int64_t i = 0; i < kPairDistance; i += kLanes) {
          store(as_bf16_pairs(at(group + i), at(group + kPairDistance + i)), out + group / 2 + i);
        }
      }
    } else {
      for (int64_t i = 0; i < in.columns; i += kLanes) store(at(i), out + i);
    }
  }
}

void pack_fp32_panel(const TokenRows& in, float* out, int64_t width) {
  pack_rows<false>(in, 1, out, width);
}

void pack_bf16_panel(const TokenRows& given, float* out, int64_t width) {
  const TokenRows in = given;
  const auto at = [&](int64_t row, int64_t i) {
    return row < in.count ? load_padded(in[row], i, in.columns) : splat(0);
  };
  for (int64_t group = 0; group < in.count; group += kPairGroup) {
    for (int64_t row = group; row < group + kPairDistance; ++row, out += width) {
      for (int64_t i = 0; i < width; i += kLanes) {
        store(as_bf16_pairs(at(row, i), at(row + kPairDistance, i)), out + i);
      }
    }
  }
}

void pack_transposed(const TokenRows& given, float* out, int64_t width) {
  const TokenRows in = given;
  for (int64_t first = 0; first < width; first += kLanes) {
    // The panel's spare lanes repeat the last row.
    const float* rows[kLanes];
    for (int i = 0; i < kLanes; ++i) rows[i] = in[std::min(first + i, in.count - 1)];
    for_each_column(rows, in.columns,
                    [&](int64_t column, V x) { store(x, out + column * width + first); });
  }
}

/// Adds the bias to a row's scores, masks the lanes up to `padded`, and returns the highest.
template <bool kHasBias>
HWY_INLINE float bias_and_maximum(const ScoreTile& t, int64_t row, int64_t padded) {
  float* scores = t.scores + row * t.stride;
  const auto score = [&](int64_t i, const auto& lanes) {
    if constexpr (kHasBias) {
      const float* bias = t.bias + row * t.bias_row_stride;
      return load(scores + i) + (t.bias_key_stride == 0 ? splat(*bias) : lanes.load(bias + i));
    } else {
      return load(scores + i);
    }
  };
  const V masked = splat(-INFINITY);
  V highest = masked;
  int64_t i = 0;
  for (; i + kLanes <= t.keys; i += kLanes) {
    const V x = score(i, Whole());
    if constexpr (kHasBias) store(x, scores + i);
    highest = hn::Max(highest, x);
  }
  if (i < t.keys) {
    const Partial tail(t.keys - i);
    const V x = tail.keep(score(i, tail), masked);
    store(x, scores + i);
    highest = hn::Max(highest, x);
    i += kLanes;
  }
  for (; i < padded; i += kLanes) store(masked, scores + i);
  return hn::GetLane(hn::MaxOfLanes(Tag(), highest));
}

/// A mask of the lowest float would overflow if it were scaled before the maximum is subtracted.
template <bool kHasBias>
HWY_INLINE V weight_of(V score, V maximum) {
  return kHasBias ? exp(score - maximum) : exp2(score - maximum);
}

template <bool kIsBf16, bool kHasBias>
void softmax_rows(const ScoreTile& tile) {
  const ScoreTile t = tile;
  const int64_t padded = kIsBf16 ? (t.keys + kPairGroup - 1) / kPairGroup * kPairGroup : t.keys;
  // A few rows at a time, so that they stay in L1 and their long chains overlap.
  constexpr int64_t kRows = 8;
  for (int64_t first = 0; first < t.rows; first += kRows) {
    const int64_t end = std::min(first + kRows, t.rows);
    float previous[kRows];
    for (int64_t row = first; row < end; ++row) {
      // It starts finite, so that a masked score less the maximum is never NaN.
      previous[row - first] = t.is_first ? std::numeric_limits<float>::lowest() : t.maxima[row];
      t.maxima[row] = std::max(previous[row - first], bias_and_maximum<kHasBias>(t, row, padded));
    }
    for (int64_t row = first; row < end; ++row) {
      const V maximum = splat(t.maxima[row]);
      V total = splat(0);
      if (!t.is_first) {
        const V factor = weight_of<kHasBias>(splat(previous[row - first]), maximum);
        total = load(t.totals + row * kPairDistance) * factor;
        float* sums = t.sums + row * t.sums_stride;
        for (int64_t i = 0; i < t.sums_stride; i += kLanes) {
          store(load(sums + i) * factor, sums + i);
        }
      }
      float* scores = t.scores + row * t.stride;
      const auto weight = [&](int64_t i) { return weight_of<kHasBias>(load(scores + i), maximum); };
      if constexpr (kIsBf16) {
        for (int64_t group = 0; group < padded; group += kPairGroup) {
          for (int64_t i = 0; i < kPairDistance; i += kLanes) {
            const V low = weight(group + i);
            const V high = weight(group + kPairDistance + i);
            store(as_bf16_pairs(low, high), scores + group / 2 + i);
            total = total + (low + high);
          }
        }
      } else {
        for (int64_t i = 0; i < padded; i += kLanes) {
          const V x = weight(i);
          store(x, scores + i);
          total = total + x;
        }
      }
      store(total, t.totals + row * kPairDistance);
    }
  }
}

template <bool kIsBf16>
void softmax_tile(const ScoreTile& tile) {
  tile.bias != nullptr ? softmax_rows<kIsBf16, true>(tile) : softmax_rows<kIsBf16, false>(tile);
}

void normalize(const ScoreTile& tile, const TokenRows& given) {
  const ScoreTile t = tile;
  const TokenRows out = given;
  const int64_t body = out.columns / kLanes * kLanes;
  const Partial tail(out.columns - body);
  for (int64_t row = 0; row < t.rows; ++row) {
    // The highest score weighs 1. A query that sees no key has a total of 0, and sums of 0.
    const V total = hn::SumOfLanes(Tag(), load(t.totals + row * kPairDistance));
    const V factor = splat(1) / at_least(total, splat(1));
    const float* sums = t.sums + row * t.sums_stride;
    float* to = out[row];
    for (int64_t i = 0; i < body; i += kLanes) store(load(sums + i) * factor, to + i);
    if (body < out.columns) tail.store(load(sums + body) * factor, to + body);
  }
}

AttentionKernels kernels_of_attention() {
  return {.fp32 = {&pack_rows<false>, &pack_fp32_panel, &softmax_tile<false>},
          .bf16 = {&pack_rows<true>, &pack_bf16_panel, &softmax_tile<true>},
          .pack_transposed = &pack_transposed,
          .normalize = &normalize};
}

}  // namespace
}  // namespace besra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace besra::cpu {

AttentionKernels attention_kernels(Isa isa) { return BESRA_FOR_ISA(isa, kernels_of_attention)(); }

}  // namespace besra::cpu
#endif
