#pragma once

#include "backends/cuda/kernels/ptx.cuh"

namespace besra::cuda {

/// The kinds of op::Unary that a convolution can end in, with the same values.
enum class Activation {
  kIdentity,
  kRelu,
  kLeakyRelu,
  kClip,
  kSigmoid,
  kSilu,
  kMish,
  kHardSigmoid,
  kHardSwish,
  kGelu,
  kGeluTanh,
};

/// Whether the result is not finite whenever the argument is not. Infinity times zero is a NaN.
constexpr bool keeps_infinities(Activation kind) {
  return kind != Activation::kRelu && kind != Activation::kClip && kind != Activation::kSigmoid &&
         kind != Activation::kHardSigmoid;
}

inline float times_sigmoid(float factor, float x) {
  return factor * quick_reciprocal(1 + quick_exp(-x));
}

/// Unlike fmaxf() and fminf(), these keep the NaN that shows an overflow in an earlier layer.
#if __CUDA_ARCH__ >= 800
inline float at_least(float x, float bound) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(bound));
  return x;
}
inline float at_most(float x, float bound) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(bound));
  return x;
}
#else
inline float at_least(float x, float bound) { return x < bound ? bound : x; }
inline float at_most(float x, float bound) { return x > bound ? bound : x; }
#endif

/// Accurate to a few units in the last place of an FP32.
inline float apply_activation(Activation kind, float x, float alpha, float beta) {
  switch (kind) {
    case Activation::kIdentity:
      return x;
    case Activation::kRelu:
      return at_least(x, 0);
    case Activation::kLeakyRelu:
      return x < 0 ? alpha * x : x;
    case Activation::kClip:
      return at_most(at_least(x, alpha), beta);
    case Activation::kSigmoid:
      return times_sigmoid(1, x);
    case Activation::kSilu:
      return times_sigmoid(x, x);
    case Activation::kMish: {
      // tanh(log(1 + e)) is n / (n + 2), which is 1 in FP32 long before e overflows.
      const float e = __expf(fminf(x, 20));
      const float n = e * (e + 2);
      return x * __fdividef(n, n + 2);
    }
    case Activation::kHardSigmoid:
      return __saturatef(alpha * x + beta);
    case Activation::kHardSwish:
      return x * __saturatef(x * (1.0F / 6) + 0.5F);
    case Activation::kGelu:
      return 0.5F * x * (1 + erff(x * 0.70710678F));
    case Activation::kGeluTanh:
      return times_sigmoid(x, 1.59576912F * (x + 0.044715F * x * x * x));
  }
  return x;
}

}  // namespace besra::cuda
