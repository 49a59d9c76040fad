#pragma once

// The arithmetic from a convolution's sums to its results. A `Layer` is a struct of constants from
// Specialization::define_layer().

#include "backends/cuda/conv/kernels/activation.cuh"
#include "backends/cuda/conv/kernels/image.cuh"
#include "backends/cuda/kernels/watch.cuh"

namespace besra::cuda {

/// `kIsRounded` says that the result has no more than FP16's precision anyway.
template <class Layer, int kNumber = Layer::kActivation,
          bool kIsRounded = Layer::kInputBytes <= 2 && Layer::kOutputBytes <= 2>
float activate(float x) {
  constexpr auto kKind = static_cast<Activation>(kNumber);
  if constexpr (kKind == Activation::kSilu && Layer::kInputBytes <= 2) {
    // One special-function instruction instead of two, which would outlast a narrow layer's stores.
    const float half = 0.5F * x;
    return half + half * approximate_tanh(half);
  } else if constexpr (kKind == Activation::kGelu && kIsRounded) {
    // erf(x / sqrt 2) is tanh(x p(x^2)). With this minimax fit of p, which rises up to 50, the
    // result is within 2.6e-5, in a third of the instructions that erff() takes.
    const float square = fminf(x * x, 50);
    const float p = (-3.5159262e-4F * square + 3.7005994e-2F) * square + 0.79750759F;
    const float half = 0.5F * x;
    return half + half * approximate_tanh(x * p);
  } else if constexpr (kKind == Activation::kGeluTanh && kIsRounded) {
    const float half = 0.5F * x;
    return half + half * approximate_tanh(x * (3.5677408e-2F * x * x + 0.79788456F));
  } else {
    return apply_activation(kKind, x, __int_as_float(Layer::kAlphaBits),
                            __int_as_float(Layer::kBetaBits));
  }
}

/// The filters' constants are rows of `kRowLength` floats, from Weights::append_constants(): the
/// bias, and the factors for the sums of scaled weights, an INT8 residual and an INT8 output.
template <class Layer, int kRowLength>
struct Arithmetic {
  using Sum = Either<Layer::kInputBytes == 1, int, float>::Type;
  using Input =
      Image<Layer::kInputBytes, Layer::kInputStride, Layer::kInputAlignment, Layer::kChannels>;
  using OutputPixels =
      Image<Layer::kOutputBytes, Layer::kOutputStride, Layer::kOutputAlignment, Layer::kFilters>;
  using Output =
      Either<Layer::kOutputImageStride == 0, OutputPixels, ImagePart<OutputPixels, Layer>>::Type;
  using ResidualPixels = Image<Layer::kResidualBytes, Layer::kResidualStride,
                               Layer::kResidualAlignment, Layer::kFilters, Layer::kResidualZero>;
  using Residual =
      Either<Layer::kResidualUpsamplingY * Layer::kResidualUpsamplingX == 1, ResidualPixels,
             UpsampledImage<ResidualPixels, Layer::kMapWidth, Layer::kResidualUpsamplingY,
                            Layer::kResidualUpsamplingX>>::Type;

  static constexpr bool kHasResidual = Layer::kResidualBefore || Layer::kResidualAfter;
  /// Sums that are yet to be scaled start at 0, and the others at the bias.
  static constexpr bool kAddsBiasLast = Layer::kScalesSums || Layer::kNormalizes;

  // The cases in which an infinity could be lost, so that the kernel must watch for one: see
  // kernels/watch.cuh.
  static constexpr bool kKeepsInfinities =
      keeps_infinities(static_cast<Activation>(Layer::kActivation));
  static constexpr bool kWatchesInput =
      Layer::kInputBytes == 2 && !(Layer::kOutputBytes == 2 && kKeepsInfinities);
  static constexpr bool kWatchesResidual =
      kHasResidual && Layer::kResidualBytes == 2 &&
      !(Layer::kOutputBytes == 2 && (kKeepsInfinities || Layer::kResidualAfter));
  static constexpr bool kWatches = kWatchesInput || kWatchesResidual;

  static constexpr int kSumRow = 1;
  static constexpr int kResidualRow = kSumRow + Layer::kScalesSums;
  static constexpr int kOutputRow = kResidualRow + (Layer::kResidualBytes == 1);
  static constexpr int kRows = kOutputRow + (Layer::kOutputBytes == 1);

  /// A run of one of those rows, if it exists; otherwise ones.
  template <int kRun, int kRow, bool kExists>
  struct Constants {
    explicit Constants(const float* bias) {
      if constexpr (kExists) {
        Image<4, 0, 4, kRun>::template load<kRun>(
            words, reinterpret_cast<const char*>(bias + kRow * kRowLength), kRun);
      }
    }
    float operator[](int index) const { return kExists ? __uint_as_float(words[index]) : 1; }

    unsigned words[kRun] = {};
  };

  /// Gives complete sums their factors and their bias. `bias` is where the run's lies, and
  /// `norm_factor` is that of the pixel's layer norm.
  template <int kRun>
  static void scale(float (&values)[kRun], const Sum (&sums)[kRun], const float* bias,
                    float norm_factor = 1) {
    const Constants<kRun, 0, kAddsBiasLast> offsets(bias);
    const Constants<kRun, kSumRow, Layer::kScalesSums> factors(bias);
#pragma unroll
    for (int index = 0; index < kRun; ++index) {
      values[index] =
          kAddsBiasLast ? sums[index] * factors[index] * norm_factor + offsets[index] : sums[index];
    }
  }

  /// Makes those into what Output::word_of() rounds. `residual` is the run as it lies in memory.
  /// An infinity in the input spoils every sum that it is part of, so of those that have the same
  /// input, one must be among the first `watched`.
  template <int kRun>
  static void finish(float (&values)[kRun], const unsigned* residual, const float* bias,
                     Watch& watch, int watched = 1) {
    const Constants<kRun, kResidualRow, Layer::kResidualBytes == 1> added(bias);
    const Constants<kRun, kOutputRow, Layer::kOutputBytes == 1 && Layer::kFoldedLevels == 0> stored(
        bias);
#pragma unroll
    for (int index = 0; index < kRun; ++index) {
      float& value = values[index];
      if (kWatchesInput && index < watched) watch.see(value);
      if (kWatchesResidual && index % 2 == 0) watch.see_halves(residual[index / 2]);
      if constexpr (Layer::kResidualBefore)
        value += added[index] * Residual::element(residual, index);
      value = Layer::kFoldedLevels > 1 ? __saturatef(value) * Layer::kFoldedLevels
                                       : activate<Layer>(value);
      if constexpr (Layer::kResidualAfter)
        value += added[index] * Residual::element(residual, index);
      value *= stored[index];
      if constexpr (Layer::kOutputZero != 0) value += Layer::kOutputZero;
    }
  }
};

}  // namespace besra::cuda
