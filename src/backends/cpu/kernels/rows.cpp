// The memory-bound kernels: copies, arithmetic and reductions.
#include "backends/cpu/kernels/rows.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/rows.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace besra::cpu::HWY_NAMESPACE {
namespace {

void copy(const Block& block) {
  const Block b = block;  // Here and below, because the stores cannot alias a copy.
  const int64_t body = b.columns / kLanes * kLanes;
  const Partial tail(b.columns - body);
  for (int64_t r = 0; r < b.rows; ++r) {
    const float* in = b.in[0].row<float>(r);
    float* out = b.out.row<float>(r);
    if (b.in[0].column_stride == 0) {
      const V value = splat(*in);
      for (int64_t i = 0; i < body; i += kLanes) store(value, out + i);
      if (body < b.columns) tail.store(value, out + body);
    } else {
      for (int64_t i = 0; i < body; i += kLanes) store(load(in + i), out + i);
      if (body < b.columns) tail.store(tail.load(in + body), out + body);
    }
  }
}

#if HWY_TARGET != HWY_SCALAR
HWY_INLINE void transpose_square(const float* in, int64_t in_stride, float* out,
                                 int64_t out_stride) {
  const hn::Full128<float> d;
  hn::Vec128<float> v[4];
  BESRA_UNROLL
  for (int i = 0; i < 4; ++i) v[i] = hn::LoadU(d, in + i * in_stride);
  const auto low_even = hn::InterleaveLower(d, v[0], v[2]);
  const auto low_odd = hn::InterleaveLower(d, v[1], v[3]);
  const auto high_even = hn::InterleaveUpper(d, v[0], v[2]);
  const auto high_odd = hn::InterleaveUpper(d, v[1], v[3]);
  hn::StoreU(hn::InterleaveLower(d, low_even, low_odd), d, out);
  hn::StoreU(hn::InterleaveUpper(d, low_even, low_odd), d, out + out_stride);
  hn::StoreU(hn::InterleaveLower(d, high_even, high_odd), d, out + 2 * out_stride);
  hn::StoreU(hn::InterleaveUpper(d, high_even, high_odd), d, out + 3 * out_stride);
}
#endif

void transpose(const Block& block) {
  const Block b = block;
  const float* in = b.in[0].row<float>(0);
  float* out = b.out.row<float>(0);
  const int64_t in_stride = b.in[0].column_stride;
  const int64_t out_stride = b.out.row_stride;
  int64_t r = 0;
#if HWY_TARGET != HWY_SCALAR
  if (b.columns == 3 && out_stride == 3) {  // Colour planes to pixels.
    for (; r + kLanes <= b.rows; r += kLanes) {
      hn::StoreInterleaved3(load(in + r), load(in + in_stride + r), load(in + 2 * in_stride + r),
                            Tag(), out + 3 * r);
    }
  } else if (b.rows >= 4 && b.columns >= 4) {
    // Strips of a cache line of columns. The last square of each axis overlaps the one before.
    constexpr int64_t kStrip = 16;
    for (int64_t strip = 0; strip < b.columns; strip += kStrip) {
      for (int64_t next_row = 0; next_row < b.rows; next_row += 4) {
        const int64_t y = std::min(next_row, b.rows - 4);
        for (int64_t next = strip; next < std::min(strip + kStrip, b.columns); next += 4) {
          const int64_t x = std::min(next, b.columns - 4);
          transpose_square(in + x * in_stride + y, in_stride, out + y * out_stride + x, out_stride);
        }
      }
    }
    return;
  }
#endif
  for (; r < b.rows; ++r) {
    for (int64_t i = 0; i < b.columns; ++i) {
      std::memcpy(out + r * out_stride + i, in + i * in_stride + r, sizeof(float));
    }
  }
}

template <op::Binary::Kind kKind>
HWY_INLINE V combine(V a, V b) {
  if constexpr (kKind == op::Binary::kAdd) return a + b;
  if constexpr (kKind == op::Binary::kSub) return a - b;
  if constexpr (kKind == op::Binary::kMul) return a * b;
  if constexpr (kKind == op::Binary::kDiv) return a / b;
  return hn::IfThenElse(hn::IsNaN(b), b,
                        kKind == op::Binary::kMin ? at_most(a, b) : at_least(a, b));
}

template <class Lanes>
HWY_INLINE V operand(const float* row, int64_t stride, int64_t i, const Lanes& lanes) {
  return stride == 0 ? splat(*row) : lanes.load(row + i);
}

template <op::Binary::Kind kKind>
void binary(const Block& block) {
  const Block b = block;
  const int64_t body = b.columns / kLanes * kLanes;
  const Partial tail(b.columns - body);
  const int64_t left_stride = b.in[0].column_stride;
  const int64_t right_stride = b.in[1].column_stride;
  for (int64_t r = 0; r < b.rows; ++r) {
    const float* left = b.in[0].row<float>(r);
    const float* right = b.in[1].row<float>(r);
    float* out = b.out.row<float>(r);
    for (int64_t i = 0; i < body; i += kLanes) {
      store(combine<kKind>(operand(left, left_stride, i, Whole()),
                           operand(right, right_stride, i, Whole())),
            out + i);
    }
    if (body == b.columns) continue;
    tail.store(combine<kKind>(operand(left, left_stride, body, tail),
                              operand(right, right_stride, body, tail)),
               out + body);
  }
}

RowKernels::BlockKernel find_binary(op::Binary::Kind kind) {
  using enum op::Binary::Kind;
  constexpr RowKernels::BlockKernel kKernels[] = {&binary<kAdd>, &binary<kSub>, &binary<kMul>,
                                                  &binary<kDiv>, nullptr,       &binary<kMin>,
                                                  &binary<kMax>};
  return kind <= kMax ? kKernels[kind] : nullptr;
}

template <class Q>
void quantize(const Block& block) {
  const Block b = block;
  const hn::Rebind<Q, Tag> narrow;
  for (int64_t r = 0; r < b.rows; ++r) {
    const float* in = b.in[0].row<float>(r);
    const V scale = splat(*b.in[1].row<float>(r));
    const V zero = splat(*b.in[2].row<Q>(r));
    Q* out = b.out.row<Q>(r);
    for (int64_t i = 0; i < b.columns; i += kLanes) {
      const bool is_whole = i + kLanes <= b.columns;
      const V x = is_whole ? load(in + i) : Partial(b.columns - i).load(in + i);
      const V q = clamp(hn::Round(x / scale) + zero, std::numeric_limits<Q>::min(),
                        std::numeric_limits<Q>::max());
      const auto integers =
          hn::ConvertTo(hn::RebindToSigned<Tag>(), hn::IfThenZeroElse(hn::IsNaN(q), q));
      Q lanes[kLanes];
      hn::StoreU(hn::DemoteTo(narrow, integers), narrow, is_whole ? out + i : lanes);
      if (!is_whole) std::memcpy(out + i, lanes, b.columns - i);
    }
  }
}

template <class Q>
void dequantize(const Block& block) {
  const Block b = block;
  for (int64_t r = 0; r < b.rows; ++r) {
    const Q* in = b.in[0].row<Q>(r);
    const float scale = *b.in[1].row<float>(r);
    const float zero = *b.in[2].row<Q>(r);
    float* out = b.out.row<float>(r);
    int64_t i = 0;
    for (; i + kLanes <= b.columns; i += kLanes) {
      const auto q =
          hn::PromoteTo(hn::RebindToSigned<Tag>(), hn::LoadU(hn::Rebind<Q, Tag>(), in + i));
      store((hn::ConvertTo(Tag(), q) - splat(zero)) * splat(scale), out + i);
    }
    for (; i < b.columns; ++i) out[i] = (static_cast<float>(in[i]) - zero) * scale;
  }
}

RowKernels::BlockKernel find_quantize(DType dtype) {
  if (dtype == DType::kI8) return &quantize<std::int8_t>;
  return dtype == DType::kU8 ? &quantize<std::uint8_t> : nullptr;
}

RowKernels::BlockKernel find_dequantize(DType dtype) {
  if (dtype == DType::kI8) return &dequantize<std::int8_t>;
  return dtype == DType::kU8 ? &dequantize<std::uint8_t> : nullptr;
}

template <op::Reduce::Kind kKind>
struct Fold {
  static constexpr float kNeutral = kKind == op::Reduce::kMax   ? -INFINITY
                                    : kKind == op::Reduce::kMin ? INFINITY
                                                                : kKind == op::Reduce::kProduct;

  static HWY_INLINE V add(V total, V x) {
    if constexpr (kKind == op::Reduce::kMax) return at_least(total, x);
    if constexpr (kKind == op::Reduce::kMin) return at_most(total, x);
    return kKind == op::Reduce::kProduct ? total * x : total + x;
  }

  /// Of a contiguous row, in every lane.
  static HWY_INLINE V of_row(const float* in, int64_t length) {
    V total = splat(kNeutral);
    int64_t i = 0;
    for (; i + kLanes <= length; i += kLanes) total = add(total, load(in + i));
    if (i < length) {
      const Partial tail(length - i);
      total = add(total, tail.keep(tail.load(in + i), splat(kNeutral)));
    }
    if constexpr (kKind == op::Reduce::kMax) return hn::MaxOfLanes(Tag(), total);
    if constexpr (kKind == op::Reduce::kMin) return hn::MinOfLanes(Tag(), total);
    if constexpr (kKind != op::Reduce::kProduct) return hn::SumOfLanes(Tag(), total);
    float lanes[kLanes];
    store(total, lanes);
    float product = 1;
    for (const float lane : lanes) product *= lane;
    return splat(product);
  }

  template <class Lanes>
  static HWY_INLINE V of_columns(const float* in, const Lines& l, const Lanes& lanes) {
    V total = splat(kNeutral);
    for (int64_t i = 0; i < l.length; ++i) total = add(total, lanes.load(in + i * l.inner));
    return total;
  }
};

template <op::Reduce::Kind kKind>
void reduce(const Lines& lines) {
  const Lines l = lines;
  const V divisor = splat(kKind == op::Reduce::kMean ? static_cast<float>(l.length) : 1);
  for (int64_t o = 0; o < l.outer; ++o) {
    const float* in = l.in + o * l.length * l.inner;
    float* out = l.out + o * l.inner;
    if (l.inner == 1) {
      *out = hn::GetLane(Fold<kKind>::of_row(in, l.length) / divisor);
      continue;
    }
    int64_t i = 0;
    for (; i + kLanes <= l.columns; i += kLanes) {
      store(Fold<kKind>::of_columns(in + i, l, Whole()) / divisor, out + i);
    }
    const Partial tail(l.columns - i);
    if (i < l.columns) tail.store(Fold<kKind>::of_columns(in + i, l, tail) / divisor, out + i);
  }
}

RowKernels::LinesKernel find_reduce(op::Reduce::Kind kind) {
  using enum op::Reduce::Kind;
  constexpr RowKernels::LinesKernel kKernels[] = {&reduce<kSum>, &reduce<kMean>, &reduce<kMax>,
                                                  &reduce<kMin>, &reduce<kProduct>};
  return kKernels[kind];
}

HWY_INLINE void softmax_row(const float* in, int64_t length, float* out) {
  const int64_t body = (length - 1) / kLanes * kLanes;
  const Partial tail(length - body);
  const V highest = Fold<op::Reduce::kMax>::of_row(in, length);
  const V last = tail.keep(exp(tail.load(in + body) - highest), splat(0));
  V sum = last;
  for (int64_t i = 0; i < body; i += kLanes) {
    const V power = exp(load(in + i) - highest);
    store(power, out + i);
    sum = sum + power;
  }
  const V scale = splat(1) / hn::SumOfLanes(Tag(), sum);
  for (int64_t i = 0; i < body; i += kLanes) store(load(out + i) * scale, out + i);
  tail.store(last * scale, out + body);
}

template <class Lanes>
HWY_INLINE void softmax_columns(const float* in, const Lines& l, float* out, const Lanes& lanes) {
  const V highest = Fold<op::Reduce::kMax>::of_columns(in, l, lanes);
  const int64_t end = l.length * l.inner;
  V sum = splat(0);
  for (int64_t i = 0; i < end; i += l.inner) {
    const V power = exp(lanes.load(in + i) - highest);
    lanes.store(power, out + i);
    sum = sum + power;
  }
  const V scale = splat(1) / sum;
  for (int64_t i = 0; i < end; i += l.inner) lanes.store(lanes.load(out + i) * scale, out + i);
}

void softmax(const Lines& lines) {
  const Lines l = lines;
  for (int64_t o = 0; o < l.outer; ++o) {
    const float* in = l.in + o * l.length * l.inner;
    float* out = l.out + o * l.length * l.inner;
    if (l.inner == 1) {
      softmax_row(in, l.length, out);
      continue;
    }
    int64_t i = 0;
    for (; i + kLanes <= l.columns; i += kLanes) softmax_columns(in + i, l, out + i, Whole());
    if (i < l.columns) softmax_columns(in + i, l, out + i, Partial(l.columns - i));
  }
}

void layer_norm(const Lines& lines, const float* scale, const float* bias, float epsilon) {
  const Lines l = lines;
  const int64_t body = (l.length - 1) / kLanes * kLanes;
  const Partial tail(l.length - body);
  const V length = splat(static_cast<float>(l.length));
  for (int64_t o = 0; o < l.outer; ++o) {
    const float* in = l.in + o * l.length;
    float* out = l.out + o * l.length;
    const V mean = Fold<op::Reduce::kSum>::of_row(in, l.length) / length;
    const V last = tail.keep(tail.load(in + body) - mean, splat(0));
    V squares = last * last;
    for (int64_t i = 0; i < body; i += kLanes) {
      const V centred = load(in + i) - mean;
      squares = fma(centred, centred, squares);
    }
    const V factor = splat(1) / hn::Sqrt(hn::SumOfLanes(Tag(), squares) / length + splat(epsilon));
    for (int64_t i = 0; i < body; i += kLanes) {
      store(fma((load(in + i) - mean) * factor, load(scale + i), load(bias + i)), out + i);
    }
    tail.store(fma(last * factor, tail.load(scale + body), tail.load(bias + body)), out + body);
  }
}

template <class Lanes>
HWY_INLINE V blend_lanes(const float* in, const std::int32_t* rows, const float* weights,
                         int64_t count, int64_t length, const Lanes& lanes) {
  V sum = splat(0);
  for (int64_t t = 0; t < count; ++t) {
    sum = fma(splat(weights[t]), lanes.load(in + rows[t] * length), sum);
  }
  return sum;
}

void blend(const float* in, const std::int32_t* rows, const float* weights, int64_t count,
           int64_t length, float* out) {
  int64_t i = 0;
  for (; i + kLanes <= length; i += kLanes) {
    store(blend_lanes(in + i, rows, weights, count, length, Whole()), out + i);
  }
  if (i == length) return;
  const Partial tail(length - i);
  tail.store(blend_lanes(in + i, rows, weights, count, length, tail), out + i);
}

RowKernels kernels() {
  return {.copy = &copy,
          .transpose = &transpose,
          .binary = &find_binary,
          .quantize = &find_quantize,
          .dequantize = &find_dequantize,
          .reduce = &find_reduce,
          .softmax = &softmax,
          .layer_norm = &layer_norm,
          .blend = &blend};
}

}  // namespace
}  // namespace besra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace besra::cpu {

RowKernels row_kernels(Isa isa) { return BESRA_FOR_ISA(isa, kernels)(); }

}  // namespace besra::cpu
#endif
