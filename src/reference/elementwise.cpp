#include <cmath>
#include <numbers>

#include "core/walk.hpp"
#include "reference/kernels.hpp"

namespace besra::reference {
namespace {

double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }
double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

int64_t apply_to_integer(op::Unary::Kind kind, int64_t x) {
  const int64_t negated = times(x, int64_t{-1});
  switch (kind) {
    case op::Unary::kRelu:
      return std::max<int64_t>(x, 0);
    case op::Unary::kNeg:
      return negated;
    case op::Unary::kAbs:
      return x < 0 ? negated : x;
    case op::Unary::kSign:
      return std::clamp<int64_t>(x, -1, 1);
    default:
      return x;
  }
}

int64_t power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  int64_t result = 1;
  for (; exponent != 0; exponent /= 2, base = times(base, base)) {
    if (exponent % 2 != 0) result = times(result, base);
  }
  return result;
}

double quotient(double a, double b) { return a / b; }
int64_t quotient(int64_t a, int64_t b) { return b == 0 || b == -1 ? times(a, b) : a / b; }
double power(double a, double b) { return std::pow(a, b); }
double rest(double a, double b) { return std::fmod(a, b); }
int64_t rest(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }

template <class T>
T combine(op::Binary::Kind kind, T a, T b) {
  using enum op::Binary::Kind;
  if constexpr (std::is_integral_v<T>) {
    if (kind == kAnd) return a & b;
    if (kind == kOr) return a | b;
    if (kind == kXor) return a ^ b;
  }
  switch (kind) {
    case kAdd:
      return plus(a, b);
    case kSub:
      return plus(a, times(b, T{-1}));
    case kMul:
      return times(a, b);
    case kDiv:
      return quotient(a, b);
    case kPow:
      return power(a, b);
    case kMin:
      return std::isnan(b) ? b : std::min(a, b);
    case kMax:
      return std::isnan(b) ? b : std::max(a, b);
    case kFmod:
      return rest(a, b);
    case kMod: {
      const T r = rest(a, b);
      return r != 0 && (r < 0) != (b < 0) ? r + b : r;
    }
    case kEqual:
      return a == b;
    case kLess:
      return a < b;
    default:
      return a <= b;
  }
}

template <std::size_t N>
std::array<Shape, N> strides_of(Inputs in) {
  std::array<Shape, N> strides;
  for (std::size_t k = 0; k < N; ++k) strides[k] = broadcast_strides(in[k].shape());
  return strides;
}

}  // namespace

double apply(const op::Unary& unary, double x) {
  using enum op::Unary::Kind;
  const double alpha = unary.alpha;
  const double beta = unary.beta;
  switch (unary.kind) {
    case kIdentity:
      return x;
    case kRelu:
      return std::max(x, 0.0);
    case kLeakyRelu:
      return x < 0 ? alpha * x : x;
    case kClip:
      return std::min(std::max(x, alpha), beta);
    case kSigmoid:
      return sigmoid(x);
    case kSilu:
      return x * sigmoid(x);
    case kMish:
      return x * std::tanh(softplus(x));
    case kHardSigmoid:
      return std::clamp(alpha * x + beta, 0.0, 1.0);
    case kHardSwish:
      return x * std::clamp(x / 6 + 0.5, 0.0, 1.0);
    case kGelu:
      return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    case kGeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case kElu:
      return x < 0 ? alpha * std::expm1(x) : x;
    case kTanh:
      return std::tanh(x);
    case kSoftplus:
      return softplus(x);
    case kExp:
      return std::exp(x);
    case kLog:
      return std::log(x);
    case kSqrt:
      return std::sqrt(x);
    case kReciprocal:
      return 1 / x;
    case kErf:
      return std::erf(x);
    case kSin:
      return std::sin(x);
    case kCos:
      return std::cos(x);
    case kAtan:
      return std::atan(x);
    case kNeg:
      return -x;
    case kAbs:
      return std::abs(x);
    case kSign:
      return x == 0 || std::isnan(x) ? x : std::copysign(1.0, x);
    case kFloor:
      return std::floor(x);
    case kCeil:
      return std::ceil(x);
    case kRound:
      return std::nearbyint(x);
  }
  return x;
}

double apply(const op::Binary& binary, double a, double b) { return combine(binary.kind, a, b); }

Tensor compute(const op::Unary& unary, Inputs in, const TensorType& out) {
  if (is_float(out.dtype)) {
    Tensor y = in[0].to(DType::kF32).clone();
    for (float& x : y.values<float>()) x = static_cast<float>(apply(unary, x));
    return y.to(out.dtype);
  }
  Tensor y = in[0].to(DType::kI64).clone();
  for (int64_t& x : y.values<int64_t>()) x = apply_to_integer(unary.kind, x);
  return y.to(out.dtype);
}

Tensor compute(const op::Binary& binary, Inputs in, const TensorType& out) {
  return in_working_type(in[0].dtype(), out.dtype, [&]<class T>(T) {
    const Tensor left = in[0].to(dtype_of<T>());
    const Tensor right = in[1].to(dtype_of<T>());
    Tensor result(dtype_of<T>(), out.shape);
    const auto a = left.values<T>();
    const auto b = right.values<T>();
    const auto y = result.values<T>();
    walk(out.shape, strides_of<2>(in), [&](int64_t i, const auto& at) {
      y[i] = static_cast<T>(combine<Accumulator<T>>(binary.kind, a[at[0]], b[at[1]]));
    });
    return result;
  });
}

Tensor compute(const op::Select&, Inputs in, const TensorType& out) {
  Tensor result(out.dtype, out.shape);
  const std::size_t size = size_of(out.dtype);
  const auto* condition = static_cast<const std::uint8_t*>(in[0].data());
  walk(out.shape, strides_of<3>(in), [&](int64_t i, const auto& at) {
    const int chosen = condition[at[0]] != 0 ? 1 : 2;
    std::copy_n(static_cast<const std::byte*>(in[chosen].data()) + at[chosen] * size, size,
                static_cast<std::byte*>(result.data()) + i * size);
  });
  return result;
}

Tensor compute(const op::Cast& cast, Inputs in, const TensorType&) { return in[0].to(cast.to); }

Tensor compute(const op::Quantize&, Inputs in, const TensorType& out) {
  const bool is_signed =
      out.dtype == DType::kI8 || out.dtype == DType::kI16 || out.dtype == DType::kI32;
  const double levels = std::exp2(8.0 * static_cast<double>(size_of(out.dtype)));
  const double lowest = is_signed ? -levels / 2 : 0;
  const auto x = in[0].values<float>();
  const auto scale = in[1].values<float>();
  const std::vector<double> zero = to_vector<double>(in[2]);
  Tensor result(DType::kF64, out.shape);
  const auto y = result.values<double>();
  walk(out.shape, strides_of<3>(in), [&](int64_t i, const auto& at) {
    y[i] =
        std::clamp(std::nearbyint(x[i] / scale[at[1]]) + zero[at[2]], lowest, lowest + levels - 1);
  });
  return result.to(out.dtype);
}

Tensor compute(const op::Dequantize&, Inputs in, const TensorType& out) {
  const std::vector<double> q = to_vector<double>(in[0]);
  const auto scale = in[1].values<float>();
  const std::vector<double> zero = to_vector<double>(in[2]);
  Tensor result(DType::kF32, out.shape);
  const auto y = result.values<float>();
  walk(out.shape, strides_of<3>(in), [&](int64_t i, const auto& at) {
    y[i] = static_cast<float>(q[i] - zero[at[2]]) * scale[at[1]];
  });
  return result;
}

}  // namespace besra::reference
