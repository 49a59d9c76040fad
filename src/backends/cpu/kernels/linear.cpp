#include "backends/cpu/kernels/linear.hpp"

#include <cmath>
#include <limits>

#include "core/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/linear.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace besra::cpu::HWY_NAMESPACE {
namespace {

constexpr int linear_tile_rows(bool pairs) { return kRegisters == 16 ? 4 : pairs ? 6 : 8; }
alignas(64) constexpr float kZeroRow[2 * kDeepestProduct]{};

/// The part of a Prefetch that stays in registers.
class PrefetchCursor {
 public:
  HWY_INLINE explicit PrefetchCursor(Prefetch& all)
      : all_(all), next_(all.next), row_end_(all.row_end) {}
  HWY_INLINE void save() const {
    all_.next = next_;
    all_.row_end = row_end_;
  }

  /// Returns whether there was a line left.
  HWY_INLINE bool advance() {
    if (next_ >= row_end_) return false;
    __builtin_prefetch(next_, 0, 2);
    next_ += 64;
    if (next_ >= row_end_ && all_.later_rows > 0) {
      --all_.later_rows;
      row_end_ += all_.stride_bytes;
      next_ = row_end_ - all_.row_bytes;
    }
    return true;
  }

 private:
  Prefetch& all_;
  const char* next_;
  const char* row_end_;
};

HWY_INLINE void sum_vector(const Lookahead::Sum& sum, int64_t i) {
  const V x = load(sum.x + i);
  store(sum.subtracts ? x - load(sum.y + i) : x + load(sum.y + i), sum.out + i);
}

// Left to themselves, compilers reorder a round's instructions until the sums spill.
#if HWY_TARGET == HWY_AVX3
HWY_INLINE void add_product(V& sum, V a, V b) {
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
}

HWY_INLINE V plus(V a, V b) {
  V sum;
  asm volatile("vaddps %2, %1, %0" : "=v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  return sum;
}
#else
HWY_INLINE void add_product(V& sum, V a, V b) { accumulate(sum, a, b); }
HWY_INLINE V plus(V a, V b) { return a + b; }
#endif

template <int kRows, int kVectors>
HWY_INLINE void add_term(const float* a, const float* b, V (&sums)[kRows][kVectors]) {
  V weights[kVectors];
  BESRA_UNROLL
  for (int j = 0; j < kVectors; ++j) weights[j] = load(b + j * kLanes);
  BESRA_UNROLL
  for (int i = 0; i < kRows; ++i) {
    const V x = splat(a[i * kPackedRowStride]);
    BESRA_UNROLL
    for (int j = 0; j < kVectors; ++j) add_product(sums[i][j], x, weights[j]);
  }
}

/// (a0 + b1)(a1 + b0) is a0 b0 + a1 b1, plus a0 a1 and b0 b1, which the offsets take away.
template <int kRows, int kVectors>
HWY_INLINE void add_pair(const float* a, const float* b, V (&sums)[kRows][kVectors]) {
  V weights[2 * kVectors];
  BESRA_UNROLL
  for (int j = 0; j < 2 * kVectors; ++j) weights[j] = load(b + j * kLanes);
  BESRA_UNROLL
  for (int i = 0; i < kRows; ++i) {
    const V first = splat(a[i * kPackedRowStride]);
    const V second = splat(a[i * kPackedRowStride + 1]);
    BESRA_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      add_product(sums[i][j], plus(first, weights[kVectors + j]), plus(second, weights[j]));
    }
  }
}

template <int kRows, int kVectors>
HWY_INLINE void add_to_target(const LinearProduct::Target& target, int64_t row,
                              const V (&sums)[kRows][kVectors]) {
  constexpr int64_t kStride = linear_sums_stride(kLanes);
  float* out = target.sums + row * kStride;
  const float* start = target.is_new ? kZeroRow : out;
  const int64_t start_stride = target.is_new ? 0 : kStride;
  const float* scales = target.row_scales + row;
  const V sign = splat(target.sign);
  BESRA_UNROLL
  for (int i = 0; i < kRows; ++i, start += start_stride) {
    const V scale = splat(scales[i]) * sign;
    BESRA_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      store(fma(sums[i][j], scale, load(start + j * kLanes)), out + i * kStride + j * kLanes);
    }
  }
}

template <bool kPairs, int kVectors>
void multiply_packed(const LinearProduct& p, Lookahead& ahead) {
  constexpr int kRows = linear_tile_rows(kPairs);
  constexpr int64_t kWidth = kVectors * kLanes;
  PrefetchCursor weights(ahead.weights);
  PrefetchCursor output(ahead.output);
  PrefetchCursor input(ahead.input);
  const Lookahead::Sum sum = ahead.sum;
  int64_t summed = 0;

  for (int64_t row = 0; row < p.rows; row += kRows) {
    V sums[kRows][kVectors];
    BESRA_UNROLL
    for (int i = 0; i < kRows; ++i) {
      BESRA_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        sums[i][j] =
            kPairs ? splat(p.row_offsets[row + i]) + load(p.column_offsets + j * kLanes) : splat(0);
      }
    }
    const float* a = p.a + row * kPackedRowStride;
    const float* b = p.b;
    for (const float* end = a + p.depth; a != end;) {
      if constexpr (kPairs) add_pair(a, b, sums);
      BESRA_UNROLL
      for (int k = kPairs ? 2 : 0; k < kPairingPeriod; ++k) add_term(a + k, b + k * kWidth, sums);
      a += kPairingPeriod;
      b += kPairingPeriod * kWidth;

      weights.advance();
      if (!output.advance()) input.advance();
      if (summed < sum.count) {
        sum_vector(sum, summed);
        summed += kLanes;
      }
    }
    add_to_target(p.targets[0], row, sums);
    if (p.targets[1].sums != nullptr) add_to_target(p.targets[1], row, sums);
  }

  for (; summed < sum.count; summed += kLanes) sum_vector(sum, summed);
  weights.save();
  output.save();
  input.save();
}

/// The sum of term(x) over a row.
template <class Term>
HWY_INLINE float sum_over_row(const float* x, int64_t length, const Term& term) {
  V totals[2] = {splat(0), splat(0)};
  int64_t i = 0;
  for (; i + 2 * kLanes <= length; i += 2 * kLanes) {
    totals[0] = term(load(x + i), totals[0]);
    totals[1] = term(load(x + i + kLanes), totals[1]);
  }
  for (; i < length; i += kLanes) {
    const Partial tail(HWY_MIN(length - i, int64_t{kLanes}));
    totals[0] = tail.keep(term(tail.load(x + i), totals[0]), totals[0]);
  }
  return hn::GetLane(hn::SumOfLanes(Tag(), totals[0] + totals[1]));
}

HWY_INLINE void set_scaling(const RowScaling& scaling, int64_t row, float mean, float size,
                            float divisor) {
  const bool is_finite = size <= std::numeric_limits<float>::max();
  scaling.means[row] = mean;
  scaling.multipliers[row] = is_finite && size >= std::numeric_limits<float>::min() ? 1 / size : 0;
  scaling.scales[row] = is_finite ? size / divisor : NAN;
}

void measure(const MatrixRows& given, const RowScaling& scaling) {
  const MatrixRows in = given;
  const V share = splat(1 / static_cast<float>(in.columns));
  const auto add_magnitude = [&](V x, V total) { return fma(hn::Abs(x), share, total); };
  for (int64_t row = 0; row < in.rows; ++row) {
    set_scaling(scaling, row, 0, sum_over_row(in.data + row * in.stride, in.columns, add_magnitude),
                1);
  }
}

void measure_moments(const MatrixRows& given, float epsilon, const RowScaling& scaling) {
  const MatrixRows in = given;
  const auto length = static_cast<float>(in.columns);
  // Two loops have shorter chains of dependent instructions, so more rows overlap.
  for (int64_t row = 0; row < in.rows; ++row) {
    const auto add = [](V x, V total) { return total + x; };
    scaling.means[row] = sum_over_row(in.data + row * in.stride, in.columns, add) / length;
  }
  for (int64_t row = 0; row < in.rows; ++row) {
    const V mean = splat(scaling.means[row]);
    const auto add_square = [&](V x, V total) { return fma(x - mean, x - mean, total); };
    const float variance = sum_over_row(in.data + row * in.stride, in.columns, add_square) / length;
    set_scaling(scaling, row, scaling.means[row], std::sqrt(variance),
                std::sqrt(variance + epsilon));
  }
}

class ScaledRow {
 public:
  HWY_INLINE ScaledRow(const RowPacking& p, int64_t row)
      : multiplier_(splat(p.scaling.multipliers[row])), columns_(p.in.columns) {
    const bool is_zero = p.scaling.multipliers[row] == 0;
    data_ = is_zero ? kZeroRow : p.in.data + row * p.in.stride;
    mean_ = splat(is_zero ? 0 : p.scaling.means[row]);
  }

  /// With zeros past the row's end.
  HWY_INLINE V at(int64_t i) const {
    if (HWY_LIKELY(i + kLanes <= columns_)) return (load(data_ + i) - mean_) * multiplier_;
    if (i >= columns_) return splat(0);
    const Partial tail(columns_ - i);
    return tail.keep((tail.load(data_ + i) - mean_) * multiplier_, splat(0));
  }

 private:
  V multiplier_;
  V mean_;
  const float* data_;
  int64_t columns_;
};

/// Writes one row of each operand, and their offsets.
template <bool kPairs, int kOperands>
class OperandRows {
 public:
  HWY_INLINE OperandRows(const RowPacking& p, int64_t row) : p_(p), row_(row) {
    BESRA_UNROLL
    for (V& total : totals_) total = splat(0);
  }

  HWY_INLINE void put(int64_t i, const V (&values)[kOperands]) {
    BESRA_UNROLL
    for (int n = 0; n < kOperands; ++n) {
      store(values[n], p_.out + (n * p_.operand_rows + row_) * kPackedRowStride + i);
#if HWY_TARGET == HWY_AVX3
      if constexpr (kPairs) {
        totals_[n] = hn::NegMulAdd(values[n], hn::Shuffle2301(values[n]), totals_[n]);
      }
#endif
    }
  }

  HWY_INLINE void finish() const {
#if HWY_TARGET == HWY_AVX3
    if constexpr (kPairs) {
      BESRA_UNROLL
      for (int n = 0; n < kOperands; ++n) {
        // The first of each four lanes has the products of the pairs.
        V total = totals_[n] + hn::SwapAdjacentBlocks(totals_[n]);
        total = total + hn::ConcatLowerUpper(Tag(), total, total);
        p_.row_offsets[n * p_.operand_rows + row_] = hn::GetLane(total);
      }
    }
#endif
  }

 private:
  V totals_[kOperands];
  const RowPacking& p_;
  int64_t row_;
};

template <bool kPairs>
void pack_plain(const RowPacking& packing) {
  const RowPacking p = packing;
  for (int64_t row = 0; row < p.in.rows; ++row) {
    const ScaledRow x(p, row);
    OperandRows<kPairs, 1> out(p, row);
    for (int64_t i = 0; i < p.depth; i += kLanes) out.put(i, {x.at(i)});
    out.finish();
  }
}

/// In the order of kStrassen.
template <bool kPairs>
void pack_strassen(const RowPacking& packing) {
  const RowPacking p = packing;
  for (int64_t row = 0; row < p.in.rows; ++row) {
    const ScaledRow upper(p, row);
    const ScaledRow lower(p, row + p.lower_half);
    OperandRows<kPairs, 7> out(p, row);
    for (int64_t i = 0; i < p.depth; i += kLanes) {
      const V a11 = upper.at(i);
      const V a12 = upper.at(p.depth + i);
      const V a21 = lower.at(i);
      const V a22 = lower.at(p.depth + i);
      out.put(i, {a21 + a22, a11 + a22, a11, a22, a21 - a11, a12 - a22, a11 + a12});
    }
    out.finish();
  }
}

template <bool kPairs>
LinearKernels linear_kernels_with() {
  return {.pairs = kPairs,
          .lanes = kLanes,
          .tile_rows = linear_tile_rows(kPairs),
          .multiply = {nullptr, &multiply_packed<kPairs, 1>, &multiply_packed<kPairs, 2>,
                       &multiply_packed<kPairs, 3>},
          .measure = &measure,
          .measure_moments = &measure_moments,
          .pack = &pack_plain<kPairs>,
          .pack_strassen = &pack_strassen<kPairs>};
}

LinearKernels find_linear_kernels([[maybe_unused]] bool pairs) {
#if HWY_TARGET == HWY_AVX3
  if (pairs) return linear_kernels_with<true>();
#endif
  return linear_kernels_with<false>();
}

}  // namespace
}  // namespace besra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace besra::cpu {

LinearKernels linear_kernels(Isa isa, bool pairs) {
  return BESRA_FOR_ISA(isa, find_linear_kernels)(pairs);
}

}  // namespace besra::cpu
#endif
