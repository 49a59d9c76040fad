#pragma once

// Loading and storing runs of channels.

#include "backends/cuda/conv/kernels/instructions.cuh"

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

  static constexpr bool is_in_runs_of(int run) { return kGroupSize % run == 0; }
  static bool is_whole(int run, int left) { return is_in_runs_of(run) || left >= run; }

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

/// An output that is a part of a larger tensor: see ConvOperand.
template <class Whole, class Layer>
struct ImagePart : Whole {
  static constexpr int kBand = Layer::kOutputBand;
  static constexpr long long kBandStride = Layer::kOutputBandStride;

  char* address(unsigned pixel, unsigned channel) const {
    long long start = 1LL * (pixel / Layer::kMapPixels) * Layer::kOutputImageStride;
    pixel %= Layer::kMapPixels;
    if constexpr (Layer::kOutputRowStride != 0) {
      start += pixel / Layer::kMapWidth * Layer::kOutputRowStride;
      pixel %= Layer::kMapWidth;
    }
    if constexpr (kBandStride != 0) {
      start += channel / kBand * kBandStride;
      channel %= kBand;
    }
    return Whole::address(pixel, channel) + start * (4 / Whole::kInWord);
  }

  template <int kRun>
  static void store(char* to, const float (&values)[kRun], int left) {
    if constexpr (kBandStride == 0 || kBand > 1) {
      Whole::store(to, values, left);
    } else {
#pragma unroll
      for (int index = 0; index < kRun; ++index) {
        store_if(Whole::is_in_runs_of(kRun) ? left > 0 : index < left, to + 4 * index * kBandStride,
                 {__float_as_uint(values[index])});
      }
    }
  }
};

/// A residual of which each pixel is added to kRows x kColumns of a map that is kWidth wide.
template <class Small, int kWidth, int kRows, int kColumns>
struct UpsampledImage : Small {
  char* address(unsigned pixel, int channel) const {
    return Small::address(
        pixel / (kWidth * kRows) * (kWidth / kColumns) + pixel % kWidth / kColumns, channel);
  }
};

}  // namespace besra::cuda
