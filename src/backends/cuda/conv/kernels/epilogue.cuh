#pragma once

// What the specialised kernels share: access to the operands, and the epilogue. The layer's
// constants (kBatch, kInputStride and so on) come before this file, from Specialization.

#include "backends/cuda/conv/kernels/activation.cuh"
#include "backends/cuda/conv/kernels/instructions.cuh"
#include "backends/cuda/kernels/watch.cuh"

namespace besra::cuda {

constexpr int smaller(int a, int b) { return a < b ? a : b; }
constexpr int divide_up(int a, int b) { return (a + b - 1) / b; }

template <int kValue>
struct Constant {
  static constexpr int kIs = kValue;
};

template <bool kIsFirst, class First, class Second>
struct Either {
  using Type = First;
};
template <class First, class Second>
struct Either<false, First, Second> {
  using Type = Second;
};

template <int kCount>
struct alignas(4 * kCount) Words {
  unsigned at[kCount];
};

/// An NHWC image of INT8, FP16 or FP32 elements. A run is consecutive channels of one pixel; it
/// starts at a multiple of its length within a group of `kGroupSize` channels. `kAlignment`, in
/// elements, divides the address of each group. element() takes `kZero` off an integer.
template <int kBytes, int kStride, int kAlignment, int kGroupSize, int kZero = 0>
struct Image {
  using Bits = Either<kBytes == 4, unsigned,
                      typename Either<kBytes == 2, unsigned short, unsigned char>::Type>::Type;
  static constexpr int kInWord = 4 / kBytes;

  /// The registers that hold `count` elements as they lie in memory.
  static constexpr int words_for(int count) { return divide_up(count * kBytes, 4); }

  char* address(long long pixel, int channel) const {
    return data + (pixel * kStride + channel) * kBytes;
  }

  static float element(const unsigned* words, int index) {
    if constexpr (kBytes == 4) return __uint_as_float(words[index]);
    if constexpr (kBytes == 2) return half_bits_to_float(words[index / 2] >> (index % 2 * 16));
    // The byte plus 128 goes under the exponent of 2^23, which is faster than a conversion.
    const unsigned bits =
        __byte_perm(words[index / 4] ^ 0x80808080U, 0x4b000000U, 0x7440 + index % 4);
    return __uint_as_float(bits) - (0x1p23F + 128 + kZero);
  }

  static bool is_whole(int run, int left) { return kGroupSize % run == 0 || left >= run; }

  /// Loads a run, of which only `left` channels may exist.
  template <int kRun>
  static void load(unsigned* words, const char* from, int left) {
    constexpr int kPiece = smaller(kRun, kAlignment) * kBytes / 4;
    if constexpr (kPiece > 0) {
      if (is_whole(kRun, left)) {
#pragma unroll
        for (int first = 0; first < words_for(kRun); first += kPiece) {
          const auto piece = *reinterpret_cast<const Words<kPiece>*>(from + 4 * first);
#pragma unroll
          for (int word = 0; word < kPiece; ++word) words[first + word] = piece.at[word];
        }
        return;
      }
    }
#pragma unroll
    for (int index = 0; index < kRun; ++index) {
      const unsigned bits = index < left ? reinterpret_cast<const Bits*>(from)[index] : 0;
      unsigned& word = words[index / kInWord];
      word = index % kInWord == 0 ? bits : word | bits << index % kInWord * 8 * kBytes;
    }
  }

  /// Stores a run, or as much of it as is `left`.
  template <int kRun>
  static void store(char* to, const float (&values)[kRun], int left) {
    constexpr int kPiece = smaller(kRun, kAlignment) * kBytes / 4;
    if constexpr (kPiece > 0) {
      if (is_whole(kRun, left)) {
#pragma unroll
        for (int first = 0; first < words_for(kRun); first += kPiece) {
          unsigned piece[kPiece];
#pragma unroll
          for (int word = 0; word < kPiece; ++word) piece[word] = word_of(values, first + word);
          store_if(left > 0, to + 4 * first, piece);
        }
        return;
      }
    }
#pragma unroll
    for (int index = 0; index < kRun; ++index) {
      const float alone[4] = {values[index]};
      if (index < left) reinterpret_cast<Bits*>(to)[index] = word_of(alone, 0);
    }
  }

  static unsigned word_of(const float* values, int index) {
    if constexpr (kBytes == 4) return __float_as_uint(values[index]);
    if constexpr (kBytes == 2) return pack_halves(values[2 * index], values[2 * index + 1]);
    const float* four = values + 4 * index;
    return pack_bytes(four[0], four[1], pack_bytes(four[2], four[3], 0));
  }

  char* data;
};

using Input = Image<kInputBytes, kInputStride, kInputAlignment, kChannels>;
using Output = Image<kOutputBytes, kOutputStride, kOutputAlignment, kFilters>;
using Residual =
    Image<kResidualBytes, kResidualStride, kResidualAlignment, kFilters, kResidualZero>;

constexpr int kTaps = kWindowHeight * kWindowWidth;
constexpr int kOutputPixels = kBatch * kOutputHeight * kOutputWidth;
constexpr bool kHasResidual = kResidualBefore || kResidualAfter;

constexpr bool kQuantized = kInputBytes == 1;

// The cases in which an infinity could be lost, so that the kernel must watch for one: see
// kernels/watch.cuh.
constexpr bool kKeepsInfinities = keeps_infinities(static_cast<Activation>(kActivation));
constexpr bool kWatchesInput = kInputBytes == 2 && !(kOutputBytes == 2 && kKeepsInfinities);
constexpr bool kWatchesResidual = kHasResidual && kResidualBytes == 2 &&
                                  !(kOutputBytes == 2 && (kKeepsInfinities || kResidualAfter));

// A tile's constants are rows of a float for each filter: the bias, and the factors for the sums
// of scaled weights, an INT8 residual and an INT8 output.
constexpr int kSumRow = 1;
constexpr int kResidualRow = kSumRow + kScalesSums;
constexpr int kOutputRow = kResidualRow + (kResidualBytes == 1);
constexpr int kFilterConstants = kOutputRow + (kOutputBytes == 1);

/// A run of one of those rows, if it exists; otherwise ones.
template <int kRun, int kRow, bool kExists = true>
struct Constants {
  explicit Constants(const float* bias) {
    if constexpr (kExists) {
      Image<4, 0, 4, kRun>::template load<kRun>(
          words, reinterpret_cast<const char*>(bias + kRow * kTileFilters), kRun);
    }
  }
  float operator[](int index) const { return kExists ? __uint_as_float(words[index]) : 1; }

  unsigned words[kRun] = {};
};

/// `kIsRounded` says that the result has no more than FP16's precision anyway.
template <int kNumber = kActivation, bool kIsRounded = kInputBytes <= 2 && kOutputBytes <= 2>
float activate(float x) {
  constexpr auto kKind = static_cast<Activation>(kNumber);
  if constexpr (kKind == Activation::kSilu && kInputBytes <= 2) {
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
    return apply_activation(kKind, x, __int_as_float(kAlphaBits), __int_as_float(kBetaBits));
  }
}

/// The end of a convolution, for the filters of one group. A pixel below 0 stands for none.
struct Epilogue {
  /// Fetches the residual of a run ahead of finish().
  template <int kRun>
  void fetch(unsigned* words, int pixel, int filter) const {
    if constexpr (kHasResidual) {
      if (pixel < 0 || filter >= kFilters) return;
      Residual::load<kRun>(words, residual.address(pixel, group * kFilters + filter),
                           kFilters - filter);
    }
  }

  /// Activates and stores a run of sums that include the bias. `bias` is where the run's lies.
  /// An infinity in the input spoils every sum that it is part of, so of those that have the same
  /// input, one must be among the first `watched`.
  template <int kRun>
  void finish(float (&sums)[kRun], const unsigned* words, int pixel, int filter, const float* bias,
              Watch& watch, int watched = 1) const {
    const Constants<kRun, kResidualRow, kResidualBytes == 1> added(bias);
    const Constants<kRun, kOutputRow, kOutputBytes == 1> stored(bias);
#pragma unroll
    for (int index = 0; index < kRun; ++index) {
      if (kWatchesInput && index < watched) watch.see(sums[index]);
      if (kWatchesResidual && index % 2 == 0) watch.see_halves(words[index / 2]);
      if constexpr (kResidualBefore) sums[index] += added[index] * Residual::element(words, index);
      sums[index] = activate(sums[index]);
      if constexpr (kResidualAfter) sums[index] += added[index] * Residual::element(words, index);
      sums[index] *= stored[index];
      if constexpr (kOutputZero != 0) sums[index] += kOutputZero;
    }
    Output::store(output.address(pixel, group * kFilters + filter), sums,
                  pixel < 0 ? 0 : kFilters - filter);
  }

  /// Watch i saw pixel_of(i). Call it after all of a tile's stores, so that no branch delays them.
  template <int kCount, class PixelOf>
  void raise_alarms(const Watch (&watches)[kCount], const PixelOf& pixel_of) const {
    if constexpr (kWatchesInput || kWatchesResidual) {
      Watch all = watches[0];
#pragma unroll
      for (int index = 1; index < kCount; ++index) all.see(watches[index]);
      if (!all.is_alarmed()) return;
#pragma unroll
      for (int index = 0; index < kCount; ++index) {
        const int pixel = pixel_of(index);
        if (pixel >= 0 && watches[index].is_alarmed()) alarms[pixel / kImagePixels] = 1;
      }
    }
  }

  Output output;
  Residual residual;
  int* alarms;
  int group;
};

}  // namespace besra::cuda
