// Functions of one float: the Unary operator, and the epilogue of every convolution.
#include "backends/cpu/kernels/unary.hpp"

#include <cmath>
#include <utility>

#include "core/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/unary.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace besra::cpu::HWY_NAMESPACE {
namespace {

using enum op::Unary::Kind;

/// 1 / (1 + e^-x), within 1e-6 of its value. With e^-x as 2^whole times a quotient of quadratics,
/// one division serves for both.
HWY_INLINE V sigmoid(V x) {
  constexpr float kMagic = 0x1.8p23F + 127;  // A sum with it has a biased exponent in its low bits.
  x = clamp(x, -88.7F, 87);
  const V biased = fma(x, -kLog2E, kMagic);
  const V fraction = fma(x, splat(-kLog2E), splat(kMagic) - biased);
  const V scale =
      hn::BitCast(Tag(), hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Tag>(), biased)));
  const V even = fma(fraction, fraction, splat(25.039113F));
  const V above = fma(fraction, splat(8.6778411F), even);
  const V below = fma(fraction, splat(-8.6778411F), even);
  return below / fma(scale, above, below);
}

HWY_INLINE V mish(V x) {
  // tanh(log(1 + e)) is n / (n + 2) with n = e (e + 2), and rounds to 1 long before n overflows.
  const V e = exp(at_most(x, splat(20)));
  const V n = e * (e + splat(2));
  return x * (n / (n + splat(2)));
}

/// erfc(|x|) within 2e-7, by formula 7.1.26 of Abramowitz and Stegun.
HWY_INLINE V erfc_of_magnitude(V x) {
  const V t = splat(1) / fma(hn::Abs(x), 0.3275911F, 1);
  V sum = fma(t, 1.061405429F, -1.453152027F);
  sum = fma(sum, t, splat(1.421413741F));
  sum = fma(sum, t, splat(-0.284496736F));
  sum = fma(sum, t, splat(0.254829592F));
  return sum * t * exp2(x * x * splat(-kLog2E));
}

/// max(x, 0) - |x| tail(|x|), within 3e-7. The normal distribution's tail is a power of two, whose
/// exponent is a minimax polynomial.
HWY_INLINE V gelu(V x) {
  const V t = hn::Min(hn::Abs(x), splat(10));
  V exponent = fma(t, 2.65742258e-5F, -7.1101858e-4F);
  exponent = fma(exponent, t, splat(7.88569289e-3F));
  exponent = fma(exponent, t, splat(-5.31052377e-2F));
  exponent = fma(exponent, t, splat(-0.459001816F));
  exponent = fma(exponent, t, splat(-1.15112768F));
  exponent = fma(exponent, t, splat(-1));
  return hn::NegMulAdd(t, exp2(exponent), at_least(x, splat(0)));
}

HWY_INLINE V tanh(V x) {
  const V far = fma(sigmoid(x + x), 2, -1);
  // That difference cancels near zero, where the series does not.
  const V square = x * x;
  const V series = fma(fma(square, -17.0F / 315, 2.0F / 15), square, splat(-1.0F / 3));
  return hn::IfThenElse(square < splat(0.05F), fma(series * square, x, x), far);
}

/// The functions that detectors apply to a few hundred numbers at most.
HWY_NOINLINE float apply_to_lane(op::Unary::Kind kind, float x) {
  switch (kind) {
    case kSoftplus:
      return std::fmax(x, 0.0F) + std::log1p(std::exp(-std::fabs(x)));
    case kLog:
      return std::log(x);
    case kSin:
      return std::sin(x);
    case kCos:
      return std::cos(x);
    case kAtan:
      return std::atan(x);
    case kRound:
      return std::nearbyint(x);
    case kFloor:
      return std::floor(x);
    case kCeil:
      return std::ceil(x);
    default:
      return x == 0 || std::isnan(x) ? x : std::copysign(1.0F, x);
  }
}

/// Stands for all the kinds of apply_to_lane().
constexpr op::Unary::Kind kByLane = kSign;

template <op::Unary::Kind kKind>
HWY_INLINE V apply(const op::Unary& f, V x) {
  if constexpr (kKind == kRelu) return at_least(x, splat(0));
  if constexpr (kKind == kLeakyRelu) return hn::IfThenElse(x < splat(0), x * splat(f.alpha), x);
  if constexpr (kKind == kClip) return clamp(x, f.alpha, f.beta);
  if constexpr (kKind == kSigmoid) return sigmoid(x);
  if constexpr (kKind == kSilu) return x * sigmoid(x);
  if constexpr (kKind == kMish) return mish(x);
  if constexpr (kKind == kHardSigmoid) return clamp(fma(x, f.alpha, f.beta), 0, 1);
  if constexpr (kKind == kHardSwish) return x * clamp(fma(x, 1.0F / 6, 0.5F), 0, 1);
  if constexpr (kKind == kGelu) return gelu(x);
  if constexpr (kKind == kGeluTanh) {
    constexpr float kScale = 2 * 0.79788456F;
    return x * sigmoid(x * fma(x * x, kScale * 0.044715F, kScale));
  }
  if constexpr (kKind == kElu) {
    return hn::IfThenElse(x < splat(0), fma(exp(x), f.alpha, -f.alpha), x);
  }
  if constexpr (kKind == kTanh) return tanh(x);
  if constexpr (kKind == kExp) return exp(x);
  if constexpr (kKind == kSqrt) return hn::Sqrt(x);
  if constexpr (kKind == kReciprocal) return splat(1) / x;
  if constexpr (kKind == kErf) return hn::CopySign(splat(1) - erfc_of_magnitude(x), x);
  if constexpr (kKind == kNeg) return hn::Neg(x);
  if constexpr (kKind == kAbs) return hn::Abs(x);
  if constexpr (kKind == kByLane) {
    float lanes[kLanes];
    store(x, lanes);
    for (float& lane : lanes) lane = apply_to_lane(f.kind, lane);
    return load(lanes);
  }
  return x;
}

template <op::Unary::Kind kKind, bool kHasMore, class Lanes>
HWY_INLINE void apply_at(const op::Unary& f, const UnaryBlock& row, int64_t i, const Lanes& lanes) {
  V x = lanes.load(row.in + i);
  if (kHasMore && row.scales != nullptr) {
    x = fma(x, lanes.load(row.scales + i), lanes.load(row.biases + i));
  }
  if (kHasMore && row.before != nullptr) x = x + lanes.load(row.before + i);
  x = apply<kKind>(f, x);
  if (kHasMore && row.after != nullptr) x = x + lanes.load(row.after + i);
  lanes.store(x, row.out + i);
}

/// Takes its arguments by value, so that the compiler need not reload them after each store.
template <op::Unary::Kind kKind, bool kHasMore>
HWY_INLINE void apply_to_rows(const op::Unary f, UnaryBlock row) {
  const int64_t body = row.columns / kLanes * kLanes;
  const Partial tail(row.columns - body);
  for (int64_t r = 0; r < row.rows; ++r) {
    for (int64_t i = 0; i < body; i += kLanes) apply_at<kKind, kHasMore>(f, row, i, Whole());
    if (body < row.columns) apply_at<kKind, kHasMore>(f, row, body, tail);
    row.in += row.in_stride;
    row.out += row.out_stride;
    if (kHasMore && row.before != nullptr) row.before += row.residual_stride;
    if (kHasMore && row.after != nullptr) row.after += row.residual_stride;
  }
}

template <op::Unary::Kind kKind>
void apply_to_block(const op::Unary& f, const UnaryBlock& given) {
  UnaryBlock block = given;
  const bool has_residual = block.before != nullptr || block.after != nullptr;
  if (block.scales == nullptr && block.in_stride == block.columns &&
      block.out_stride == block.columns &&
      (!has_residual || block.residual_stride == block.columns)) {
    block.columns *= std::exchange(block.rows, 1);
  }
  has_residual || block.scales != nullptr ? apply_to_rows<kKind, true>(f, block)
                                          : apply_to_rows<kKind, false>(f, block);
}

template <op::Unary::Kind... kKinds>
UnaryKernel find_among(op::Unary::Kind kind) {
  UnaryKernel found = &apply_to_block<kByLane>;
  ((found = kind == kKinds ? &apply_to_block<kKinds> : found), ...);
  return found;
}

UnaryKernel kernel(op::Unary::Kind kind) {
  return find_among<kIdentity, kRelu, kLeakyRelu, kClip, kSigmoid, kSilu, kMish, kHardSigmoid,
                    kHardSwish, kGelu, kGeluTanh, kElu, kTanh, kExp, kSqrt, kReciprocal, kErf, kNeg,
                    kAbs>(kind);
}

}  // namespace
}  // namespace besra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace besra::cpu {

UnaryKernel unary_kernel(Isa isa, op::Unary::Kind kind) { return BESRA_FOR_ISA(isa, kernel)(kind); }

}  // namespace besra::cpu
#endif
