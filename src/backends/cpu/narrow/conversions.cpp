#include "backends/cpu/narrow/conversions.hpp"

#include <cstring>
#include <limits>
#include <utility>

#include "core/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/narrow/conversions.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace besra::cpu::HWY_NAMESPACE {
namespace {

using Integers = hn::RebindToSigned<Tag>;
template <class T>
using Narrow = hn::Rebind<T, Tag>;
template <class T>
using Lanes = hn::Vec<Narrow<T>>;

/// Goes down each vector of columns with the Operation that is made for it.
template <class In, class Out, class Operation>
void by_columns(const Conversion& conversion) {
  const Conversion c = conversion;
  for (int64_t column = 0; column < c.columns; column += kLanes) {
    const int64_t count = HWY_MIN(c.columns - column, int64_t{kLanes});
    const Operation operation(c, column, Partial(count));
    const In* in = static_cast<const In*>(c.in) + column;
    Out* out = static_cast<Out*>(c.out) + column;
    if (count == kLanes) {
#pragma GCC unroll 2
      for (int64_t row = 0; row < c.rows; ++row, in += c.in_stride, out += c.out_stride) {
        hn::StoreU(operation(hn::LoadU(Narrow<In>(), in)), Narrow<Out>(), out);
      }
      continue;
    }
    In from[kLanes]{};
    Out to[kLanes];
    for (int64_t row = 0; row < c.rows; ++row, in += c.in_stride, out += c.out_stride) {
      std::memcpy(from, in, count * sizeof(In));
      hn::StoreU(operation(hn::LoadU(Narrow<In>(), from)), Narrow<Out>(), to);
      std::memcpy(out, to, count * sizeof(Out));
    }
  }
}

/// For an Operation that is the same in every column, and rows that need not be in the cache.
template <class In, class Out, class Operation>
void by_rows(const Conversion& conversion) {
  Conversion c = conversion;
  if (c.in_stride == c.columns && c.out_stride == c.columns) c.columns *= std::exchange(c.rows, 1);
  if (c.columns < kLanes) return by_columns<In, Out, Operation>(c);
  const Operation operation(c, 0, Partial(kLanes));
  for (int64_t row = 0; row < c.rows; ++row) {
    const In* in = static_cast<const In*>(c.in) + row * c.in_stride;
    Out* out = static_cast<Out*>(c.out) + row * c.out_stride;
    for (int64_t i = 0; i < c.columns; i += kLanes) {
      const int64_t at = HWY_MIN(i, c.columns - kLanes);  // The last vector overlaps.
      hn::StoreU(operation(hn::LoadU(Narrow<In>(), in + at)), Narrow<Out>(), out + at);
    }
  }
}

void copy_bytes(const Conversion& conversion) {
  Conversion c = conversion;
  if (c.in_stride == c.columns && c.out_stride == c.columns) c.columns *= std::exchange(c.rows, 1);
  for (int64_t row = 0; row < c.rows; ++row) {
    std::memcpy(static_cast<char*>(c.out) + row * c.out_stride,
                static_cast<const char*>(c.in) + row * c.in_stride, c.columns);
  }
}

template <class Q, bool kDivides>
struct Quantize {
  /// Adding this to a small number leaves it, rounded, in the lowest bits.
  static constexpr float kRounder = 0x1.8p23F;

  HWY_INLINE Quantize(const Conversion& c, int64_t column, const Partial& part)
      : scale(part.keep(part.load(c.scales + column), splat(1))),
        low(splat(static_cast<float>(std::numeric_limits<Q>::min() - c.zero))),
        high(splat(static_cast<float>(std::numeric_limits<Q>::max() - c.zero))),
        shift(hn::Set(Integers(), c.zero) - hn::BitCast(Integers(), splat(kRounder))) {}

  HWY_INLINE Lanes<Q> operator()(V x) const {
    x = hn::Min(hn::Max(kDivides ? x / scale : x * scale, low), high);
    const auto whole = hn::BitCast(Integers(), x + splat(kRounder)) + shift;
#if HWY_TARGET == HWY_AVX3
    return Lanes<Q>{_mm512_maskz_cvtepi32_epi8(0xffff, whole.raw)};
#else
    return hn::DemoteTo(Narrow<Q>(), whole);
#endif
  }

  V scale, low, high;
  hn::Vec<Integers> shift;
};

template <class Q>
HWY_INLINE V as_floats(Lanes<Q> q) {
  if constexpr (std::is_same_v<Q, float>) {
    return q;
  } else if constexpr (sizeof(Q) == sizeof(float)) {
    return hn::ConvertTo(Tag(), q);
  } else {
    return hn::ConvertTo(Tag(), hn::PromoteTo(Integers(), q));
  }
}

template <class Q>
struct Dequantize {
  HWY_INLINE Dequantize(const Conversion& c, int64_t column, const Partial& part)
      : scale(part.load(c.scales + column)), zero(splat(static_cast<float>(c.zero))) {}
  HWY_INLINE V operator()(Lanes<Q> q) const { return (as_floats<Q>(q) - zero) * scale; }
  V scale, zero;
};

template <class Sum>
struct Scale {
  HWY_INLINE Scale(const Conversion& c, int64_t column, const Partial& part)
      : scale(part.load(c.scales + column)), bias(part.load(c.biases + column)) {}
  HWY_INLINE V operator()(Lanes<Sum> sums) const { return fma(as_floats<Sum>(sums), scale, bias); }
  V scale, bias;
};

template <class Q, class Out>
struct Widen {
  HWY_INLINE Widen(const Conversion&, int64_t, const Partial&) {}
  HWY_INLINE Lanes<Out> operator()(Lanes<Q> q) const {
    if constexpr (std::is_same_v<Out, float>) {
      return as_floats<Q>(q);
    } else {
      return hn::PromoteTo(Narrow<Out>(), q);
    }
  }
};

/// To the nearest, with ties going to even.
struct ToBf16 {
  HWY_INLINE ToBf16(const Conversion&, int64_t, const Partial&) {}
  HWY_INLINE Lanes<std::uint16_t> operator()(V x) const {
    const hn::RebindToUnsigned<Tag> tag;
    const auto bits = hn::BitCast(tag, x);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(tag, 1));
    const auto upper = hn::ShiftRight<16>(bits + odd + hn::Set(tag, 0x7fff));
#if HWY_TARGET == HWY_AVX3
    return Lanes<std::uint16_t>{_mm512_maskz_cvtepi32_epi16(0xffff, upper.raw)};
#else
    return hn::DemoteTo(Narrow<std::uint16_t>(), hn::BitCast(Integers(), upper));
#endif
  }
};

/// Does the whole vectors of `tag` from channel `first` on, and returns where they end.
template <class D>
HWY_INLINE int64_t maximum_from(D tag, const ByteWindow& w, int64_t first) {
  using Q = hn::TFromD<D>;
  constexpr auto kCount = static_cast<int64_t>(hn::MaxLanes(tag));
  for (; first + kCount <= w.channels; first += kCount) {
    auto highest = hn::Set(tag, std::numeric_limits<Q>::min());
    for (int64_t y = 0; y < w.rows; ++y) {
      const Q* row = static_cast<const Q*>(w.in) + y * w.row_step + first;
      for (int64_t x = 0; x < w.columns; ++x) {
        highest = hn::Max(highest, hn::LoadU(tag, row + x * w.column_step));
      }
    }
    hn::StoreU(highest, tag, static_cast<Q*>(w.out) + first);
  }
  return first;
}

template <class Q>
void maximum(const ByteWindow& window) {
  const ByteWindow w = window;
  const int64_t wide = maximum_from(hn::ScalableTag<Q>(), w, 0);
  maximum_from(hn::CappedTag<Q, 1>(), w, maximum_from(hn::CappedTag<Q, 8>(), w, wide));
}

constexpr int kDepthwiseRows = 8;

void multiply_lanes(const DotProduct& product) {
  const DotProduct p = product;
  for (int64_t row = 0; row < p.rows; row += kDepthwiseRows) {
    V sums[kDepthwiseRows];
    BESRA_UNROLL
    for (V& sum : sums) sum = splat(0);
    for (int64_t tap = 0; tap < p.segments; ++tap) {
      const V weight = load(reinterpret_cast<const float*>(p.b) + tap * kLanes);
      const std::byte* a = p.a + row * p.row_bytes + p.segment_offsets[tap];
      BESRA_UNROLL
      for (int i = 0; i < kDepthwiseRows; ++i) {
        sums[i] = fma(load(reinterpret_cast<const float*>(a + i * p.row_bytes)), weight, sums[i]);
      }
    }
    BESRA_UNROLL
    for (int i = 0; i < kDepthwiseRows; ++i) {
      store(sums[i], reinterpret_cast<float*>(p.sums + (row + i) * p.sums_row_bytes));
    }
  }
}

template <class Q>
Conversions conversions_of() {
  return {
      .quantize = &by_columns<float, Q, Quantize<Q, true>>,
      .quantize_quickly = &by_columns<float, Q, Quantize<Q, false>>,
      .dequantize = &by_columns<Q, float, Dequantize<Q>>,
      .scale_integers = &by_columns<std::int32_t, float, Scale<std::int32_t>>,
      .scale_floats = &by_columns<float, float, Scale<float>>,
      .to_operand = {&copy_bytes, &copy_bytes, &by_rows<Q, std::int16_t, Widen<Q, std::int16_t>>,
                     &by_rows<float, std::uint16_t, ToBf16>, &by_rows<Q, float, Widen<Q, float>>},
      .maximum = &maximum<Q>,
      .depthwise = {
          "depthwise", DotKernel::kF32, 3 * kDepthwiseRows, kLanes, 1, {nullptr, &multiply_lanes}}};
}

Conversions conversions_for(DType dtype) {
  return dtype == DType::kI8 ? conversions_of<std::int8_t>() : conversions_of<std::uint8_t>();
}

}  // namespace
}  // namespace besra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace besra::cpu {

Conversions conversions(Isa isa, DType dtype) { return BESRA_FOR_ISA(isa, conversions_for)(dtype); }

}  // namespace besra::cpu
#endif
