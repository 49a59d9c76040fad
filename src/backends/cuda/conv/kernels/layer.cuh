#pragma once

// What the specialised kernels share: access to the operands, and the epilogue. The layer's
// constants (kBatch, kInputStride and so on) come before this file, from Specialization.

#include "backends/cuda/conv/kernels/activation.cuh"
#include "backends/cuda/conv/kernels/instructions.cuh"

namespace besra::cuda {

constexpr int smaller(int a, int b) { return a < b ? a : b; }
constexpr int divide_up(int a, int b) { return (a + b - 1) / b; }

template <int kValue>
struct Constant {
  static constexpr int kIs = kValue;
};

template <int kCount>
struct alignas(4 * kCount) Words {
  unsigned at[kCount];
};

/// An NHWC image of FP16 or FP32 elements. A run is consecutive channels of one pixel; it starts at
/// a multiple of its length within a group of `kGroupSize` channels. `kAlignment`, in elements,
/// divides the address of each group.
template <int kBytes, int kStride, int kAlignment, int kGroupSize>
struct Image {
  /// The registers that hold `count` elements as they lie in memory.
  static constexpr int words_for(int count) { return divide_up(count * kBytes, 4); }

  char* address(long long pixel, int channel) const {
    return data + (pixel * kStride + channel) * kBytes;
  }

  static float element(const unsigned* words, int index) {
    if constexpr (kBytes == 4) return __uint_as_float(words[index]);
    return half_bits_to_float(words[index / 2] >> (index % 2 * 16));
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
      if constexpr (kBytes == 4) {
        words[index] = index < left ? reinterpret_cast<const unsigned*>(from)[index] : 0;
      } else {
        const unsigned bits =
            index < left ? reinterpret_cast<const unsigned short*>(from)[index] : 0;
        words[index / 2] = index % 2 == 0 ? bits : words[index / 2] | bits << 16;
      }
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
      if (index >= left) continue;
      if constexpr (kBytes == 4) {
        reinterpret_cast<float*>(to)[index] = values[index];
      } else {
        reinterpret_cast<unsigned short*>(to)[index] = float_to_half_bits(values[index]);
      }
    }
  }

  static unsigned word_of(const float* values, int index) {
    if constexpr (kBytes == 4) return __float_as_uint(values[index]);
    return pack_halves(values[2 * index], values[2 * index + 1]);
  }

  char* data;
};

using Input = Image<kInputBytes, kInputStride, kInputAlignment, kChannels>;
using Output = Image<kOutputBytes, kOutputStride, kOutputAlignment, kFilters>;
using Residual = Image<kResidualBytes, kResidualStride, kResidualAlignment, kFilters>;

constexpr int kTaps = kWindowHeight * kWindowWidth;
constexpr int kOutputPixels = kBatch * kOutputHeight * kOutputWidth;
constexpr bool kHasResidual = kResidualBefore || kResidualAfter;

inline float activate(float x) {
  constexpr auto kKind = static_cast<Activation>(kActivation);
  if constexpr (kKind == Activation::kSilu && kInputBytes == 2) {
    // One special-function instruction instead of two, which would outlast a narrow layer's stores.
    const float half = 0.5F * x;
    return half + half * approximate_tanh(half);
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

  /// Activates and stores a run of sums that include the bias.
  template <int kRun>
  void finish(float (&sums)[kRun], const unsigned* words, int pixel, int filter) const {
#pragma unroll
    for (int index = 0; index < kRun; ++index) {
      if constexpr (kResidualBefore) sums[index] += Residual::element(words, index);
      sums[index] = activate(sums[index]);
      if constexpr (kResidualAfter) sums[index] += Residual::element(words, index);
    }
    Output::store(output.address(pixel, group * kFilters + filter), sums,
                  pixel < 0 ? 0 : kFilters - filter);
  }

  Output output;
  Residual residual;
  int group;
};

}  // namespace besra::cuda
