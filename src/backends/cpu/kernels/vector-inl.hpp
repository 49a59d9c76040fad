// The vector type, and loads and stores that stop at the end of a row. Included once a target.
#if defined(BESRA_CPU_VECTOR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef BESRA_CPU_VECTOR_INL
#undef BESRA_CPU_VECTOR_INL
#else
#define BESRA_CPU_VECTOR_INL
#endif

#include <hwy/highway.h>

#include <cstdint>

#define BESRA_UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace besra::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using std::int64_t;

using Tag = hn::ScalableTag<float>;
using V = hn::Vec<Tag>;
constexpr int kLanes = static_cast<int>(hn::MaxLanes(Tag()));
constexpr int kRegisters = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 32 : 16;

HWY_INLINE V splat(float x) { return hn::Set(Tag(), x); }
HWY_INLINE V load(const float* from) { return hn::LoadU(Tag(), from); }
HWY_INLINE void store(V v, float* to) { hn::StoreU(v, Tag(), to); }
/// a b + c.
HWY_INLINE V fma(V a, V b, V c) { return hn::MulAdd(a, b, c); }
HWY_INLINE V fma(V a, float b, float c) { return hn::MulAdd(a, splat(b), splat(c)); }

/// sum += a b, in the innermost loop of a product.
HWY_INLINE void accumulate(V& sum, V a, V b) {
#if HWY_TARGET == HWY_AVX2
  // With one register to spare, GCC moves the sums about and spills them, which costs a tenth.
  asm volatile("vfmadd231ps %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#else
  sum = fma(a, b, sum);
#endif
}

/// The first `count` lanes of a vector. Memory past them is neither read nor written.
class Partial {
 public:
  HWY_INLINE explicit Partial(int64_t count) : mask_(hn::FirstN(Tag(), count)), count_(count) {}
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  HWY_INLINE V load(const float* from) const { return hn::MaskedLoad(mask_, Tag(), from); }
#else
  HWY_INLINE V load(const float* from) const {
    float lanes[kLanes];
    BESRA_UNROLL
    for (int i = 0; i < kLanes; ++i) lanes[i] = i < count_ ? from[i] : 0;
    return hn::LoadU(Tag(), lanes);
  }
#endif
  HWY_INLINE void store(V v, float* to) const {
#if HWY_TARGET == HWY_AVX3
    hn::BlendedStore(v, mask_, Tag(), to);
#else
    // AVX2 has a masked store, but AMD's cores take dozens of cycles over it.
    float lanes[kLanes];
    hn::StoreU(v, Tag(), lanes);
    BESRA_UNROLL
    for (int size = kLanes; size > 0; size /= 2) {
      const int64_t at = count_ & -2 * size;
      if ((count_ & size) != 0)
        __builtin_memcpy(to + at, lanes + at % kLanes, size * sizeof(float));
    }
#endif
  }
  /// With `rest` in the other lanes.
  HWY_INLINE V keep(V v, V rest) const { return hn::IfThenElse(mask_, v, rest); }

 private:
  hn::Mask<Tag> mask_;
  int64_t count_;
};

/// All the lanes, so that one template serves the body of a row and its tail.
struct Whole {
  HWY_INLINE V load(const float* from) const { return hn::LoadU(Tag(), from); }
  HWY_INLINE void store(V v, float* to) const { hn::StoreU(v, Tag(), to); }
  HWY_INLINE V keep(V v, V) const { return v; }
};

/// The vector at `index` of a row of `length`, with zeros past the row's end.
HWY_INLINE V load_padded(const float* row, int64_t index, int64_t length) {
  if (index + kLanes <= length) return load(row + index);
  return index < length ? Partial(length - index).load(row + index) : splat(0);
}

// These keep a NaN in x. The x86 instructions do so for their second operand.
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
HWY_INLINE V at_least(V x, V low) { return hn::Max(low, x); }
HWY_INLINE V at_most(V x, V high) { return hn::Min(high, x); }
#else
HWY_INLINE V at_least(V x, V low) { return hn::IfThenElse(x < low, low, x); }
HWY_INLINE V at_most(V x, V high) { return hn::IfThenElse(x > high, high, x); }
#endif
HWY_INLINE V clamp(V x, float low, float high) {
  return at_most(at_least(x, splat(low)), splat(high));
}

constexpr float kLog2E = 1.44269504F;

/// 2^x, within 2e-7 of its value.
HWY_INLINE V exp2(V x) {
#if HWY_TARGET == HWY_AVX3
  constexpr int kDownQuietly = _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC;
  const V fraction{_mm512_reduce_ps(x.raw, kDownQuietly)};
#else
  x = clamp(x, -127, 128);
  const V whole = hn::Floor(x);
  const V fraction = x - whole;
#endif
  V power = fma(fraction, 1.86713007e-3F, 9.01703030e-3F);
  power = fma(power, fraction, splat(5.57999131e-2F));
  power = fma(power, fraction, splat(2.40164450e-1F));
  power = fma(power, fraction, splat(6.93151312e-1F));
  power = fma(power, fraction, splat(1));
#if HWY_TARGET == HWY_AVX3
  return V{_mm512_maskz_scalef_ps(0xffff, power.raw, x.raw)};
#else
  // The sum has the biased exponent in its lowest bits.
  const auto biased = hn::BitCast(hn::RebindToUnsigned<Tag>(), whole + splat(0x1p23F + 127));
  return power * hn::BitCast(Tag(), hn::ShiftLeft<23>(biased));
#endif
}

HWY_INLINE V exp(V x) { return exp2(x * splat(kLog2E)); }

}  // namespace besra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
