#pragma once

// The functions that formulas call. They follow the reference kernels, NaNs and overflow included.

#include "backends/cuda/kernels/values.cuh"

namespace besra::cuda {

inline float clip(float x, float low, float high) {
  const float raised = x < low ? low : x;
  return raised > high ? high : raised;
}
inline float sigmoid(float x) { return quick_reciprocal(1 + quick_exp(-x)); }
inline float softplus(float x) { return fmaxf(x, 0) + log1pf(expf(-fabsf(x))); }
inline float gelu(float x) { return 0.5F * x * erfcf(-0.70710678F * x); }
inline float gelu_tanh(float x) { return x * sigmoid(1.59576912F * (x + 0.044715F * x * x * x)); }

template <class T>
T sign(T x) {
  return x > 0 ? 1 : x < 0 ? -1 : x;
}
template <class T>
T smaller(T a, T b) {
  return b < a || b != b ? b : a;
}
template <class T>
T larger(T a, T b) {
  return b > a || b != b ? b : a;
}

inline float quotient(float a, float b) { return a / b; }
inline i64 quotient(i64 a, i64 b) { return b == 0 ? 0 : b == -1 ? 0 - static_cast<u64>(a) : a / b; }
inline float rest(float a, float b) { return fmodf(a, b); }
inline i64 rest(i64 a, i64 b) { return b == 0 || b == -1 ? 0 : a % b; }
template <class T>
T modulo(T a, T b) {
  const T r = rest(a, b);
  return r != 0 && (r < 0) != (b < 0) ? r + b : r;
}

inline float power(float a, float b) { return b == 2 ? a * a : powf(a, b); }
inline i64 power(i64 a, i64 b) {
  if (b < 0 && a != 1 && a != -1) return 0;
  u64 result = 1;
  for (u64 base = a; b != 0; b /= 2, base *= base) {
    if (b % 2 != 0) result *= base;
  }
  return result;
}

/// Floats saturate at 64 bits, then integers wrap.
template <class To, class From>
To convert(From x) {
  if constexpr (kSame<From, float> && !kSame<To, float> && !kSame<To, bool>) {
    constexpr bool kSigned = static_cast<To>(-1) < static_cast<To>(1);
    constexpr To kHighest = static_cast<To>(~u64{0} >> (64 - 8 * sizeof(To) + kSigned));
    if (x != x) return 0;
    if (x >= 0x1p63F) return kHighest;
    if (x <= -0x1p63F) return static_cast<To>(~kHighest);
    return static_cast<To>(static_cast<i64>(x));
  } else {
    return static_cast<To>(x);
  }
}

template <class To>
To quantize(float x, float scale, To zero_point) {
  constexpr i64 kLevels = i64{1} << (sizeof(To) < 8 ? 8 * sizeof(To) : 62);
  constexpr i64 kLowest = static_cast<To>(-1) < static_cast<To>(1) ? -kLevels / 2 : 0;
  if constexpr (sizeof(To) == 1) {
    // A division would branch. One correction of an approximate quotient keeps ties exact.
    const float inverse = __fdividef(1, scale);
    const float rough = fminf(fmaxf(x * inverse, -512), 512);
    const float steps = fmaf(fmaf(-rough, scale, x), inverse, rough);
    const int lowest = kLowest - zero_point;
    return steps != steps ? 0 : min(max(__float2int_rn(steps), lowest), lowest + 255) + zero_point;
  } else {
    const float steps = clip(rintf(x / scale), -0x1p62F, 0x1p62F);
    if (steps != steps) return 0;
    return larger(kLowest,
                  smaller<i64>(static_cast<i64>(steps) + zero_point, kLowest + kLevels - 1));
  }
}

/// A negative index counts from the end, and one out of range is clamped.
inline u32 within(i64 index, i64 extent) {
  return larger<i64>(0, smaller(index < 0 ? index + extent : index, extent - 1));
}

/// A grid coordinate from -1 to 1 as a pixel coordinate. kPadding is an op::GridSample::Padding.
template <int kPadding, bool kAlignCorners, int kExtent>
float locate(float grid) {
  constexpr float kLast = kExtent - 1;
  float x = kAlignCorners ? (grid + 1) / 2 * kLast : ((grid + 1) * kExtent - 1) / 2;
  if constexpr (kPadding == 2) {
    constexpr float kLow = kAlignCorners ? 0 : -0.5F;
    constexpr float kSpan = kLast - 2 * kLow;
    x = kSpan == 0 ? 0 : kLow + fabsf(remainderf(x - kLow, 2 * kSpan));
  }
  return kPadding == 0 ? x : clip(x, 0, kLast);
}

/// Interpolates pixel(row, column) at (u, v), with zeros outside the image.
template <int kHeight, int kWidth, int kLanes, class Pixel>
__forceinline__ Vec<float, kLanes> sample_bilinear(float u, float v, const Pixel& pixel) {
  auto sum = splat<float, kLanes>(0);
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
    const float row = floorf(v) + corner / 2;
    const float column = floorf(u) + corner % 2;
    const float weight = (1 - fabsf(v - row)) * (1 - fabsf(u - column));
    if (row >= 0 && row < kHeight && column >= 0 && column < kWidth && weight != 0) {
      const auto x = pixel(static_cast<u32>(row), static_cast<u32>(column));
      sum = each<float, kLanes>([&](int lane) { return sum[lane] + weight * x[lane]; });
    }
  }
  return sum;
}

/// Adds `weight` times the bilinear sample at `place`, which runs from -1 to 1, with zeros around
/// the map. It has no branches, so that the loads of many samples overlap.
template <int kHeight, int kWidth, int kLanes, class Pixel>
__forceinline__ void add_sample(Vec<float, kLanes>& sum, const Vec<float, 2>& place, float weight,
                                const Pixel& pixel) {
  const float u = ((place[0] + 1) * kWidth - 1) / 2;
  const float v = ((place[1] + 1) * kHeight - 1) / 2;
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
    const float row = floorf(v) + corner / 2;
    const float column = floorf(u) + corner % 2;
    const bool is_inside = row >= 0 && row < kHeight && column >= 0 && column < kWidth;
    const float share = is_inside ? weight * (1 - fabsf(v - row)) * (1 - fabsf(u - column)) : 0;
    const auto x =
        pixel(is_inside ? static_cast<u32>(row) : 0, is_inside ? static_cast<u32>(column) : 0);
    sum = each<float, kLanes>([&](int lane) { return fmaf(share, x[lane], sum[lane]); });
  }
}

// Reductions, named as in op::Reduce. T is float or i64.

struct Sum {
  template <class T>
  static T neutral() {
    return 0;
  }
  template <class T>
  T operator()(T total, T x) const {
    return total + x;
  }
};

struct Product {
  template <class T>
  static T neutral() {
    return 1;
  }
  template <class T>
  T operator()(T total, T x) const {
    return total * x;
  }
};

struct Max {
  template <class T>
  static T neutral() {
    if constexpr (kSame<T, float>) return -infinity();
    return static_cast<i64>(u64{1} << 63);
  }
  float operator()(float total, float x) const { return fmaxf(total, x); }
  i64 operator()(i64 total, i64 x) const { return larger(total, x); }
};

struct Min {
  template <class T>
  static T neutral() {
    if constexpr (kSame<T, float>) return infinity();
    return static_cast<i64>(~u64{0} >> 1);
  }
  float operator()(float total, float x) const { return fminf(total, x); }
  i64 operator()(i64 total, i64 x) const { return smaller(total, x); }
};

template <class Reduction, class Total, class T, int kLanes>
__forceinline__ Total reduce_lanes(const Vec<T, kLanes>& x) {
  Total total = x[0];
#pragma unroll
  for (int lane = 1; lane < kLanes; ++lane) total = Reduction()(total, static_cast<Total>(x[lane]));
  return total;
}

/// The softmax over `line`, for the elements `x` of that line.
template <int kLength, int kLanes>
__forceinline__ Vec<float, kLanes> softmax(const Vec<float, kLength>& line,
                                           const Vec<float, kLanes>& x) {
  const float highest = reduce_lanes<Max, float>(line);
  const auto powers = each<float, kLength>([&](int i) { return quick_exp(line[i] - highest); });
  const float scale = quick_reciprocal(reduce_lanes<Sum, float>(powers));
  return each<float, kLanes>([&](int lane) { return quick_exp(x[lane] - highest) * scale; });
}

}  // namespace besra::cuda
