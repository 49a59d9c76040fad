#pragma once

// A patch of a network's input on its way to shared memory. It goes through registers, four pixels
// at a time, where FP32 planes become FP16 pixels and an unused channel is dropped.

#include "backends/cuda/conv/kernels/image.cuh"

namespace besra::cuda {

/// Four neighbouring pixels from an x that is a multiple of 4. Those outside the image are zeros.
class Quad {
 public:
  static constexpr int kPlanes = kReadsPlanes ? First::kChannels : 1;
  static constexpr int kPixelWords = kReadsPlanes ? 1 : 2;  ///< In a plane.
  static constexpr long long kPlaneBytes = 4LL * kPixelWords * First::kHeight * First::kWidth;

  /// `from` is where the first would lie.
  void fetch(const char* from, int y, int x, bool is_wanted) {
    constexpr int kPieces = 4 / kPiecePixels;
    constexpr int kPieceWords = kPiecePixels * kPixelWords;
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const bool is_inside = is_wanted && static_cast<unsigned>(y) < First::kHeight &&
                             static_cast<unsigned>(x + piece * kPiecePixels) < First::kWidth;
#pragma unroll
      for (int plane = 0; plane < kPlanes; ++plane) {
        Words<kPieceWords> words{};
        if (is_inside) {
          words = reinterpret_cast<const Words<kPieceWords>*>(from + plane * kPlaneBytes)[piece];
        }
#pragma unroll
        for (int word = 0; word < kPieceWords; ++word) {
          words_[plane][piece * kPieceWords + word] = words.at[word];
        }
      }
    }
  }

  /// Halves number `first` and `second` in a word. Each pixel counts as `kHalves`.
  template <int kHalves>
  unsigned pair(int first, int second) const {
    const int pixels[2] = {first / kHalves, second / kHalves};
    const int channels[2] = {first % kHalves, second % kHalves};
    unsigned words[2];
#pragma unroll
    for (int index = 0; index < 2; ++index) {
      const int channel = channels[index];
      words[index] = channel >= First::kChannels ? 0
                     : kReadsPlanes              ? words_[channel % kPlanes][pixels[index]]
                                                 : words_[0][2 * pixels[index] + channel / 2];
    }
    if (kReadsPlanes) return pack_halves(__uint_as_float(words[0]), __uint_as_float(words[1]));
    return __byte_perm(words[0], words[1],
                       0x5410 + channels[0] % 2 * 0x22 + channels[1] % 2 * 0x2200);
  }

  /// Writes the pixels side by side.
  template <int kHalves>
  void store(unsigned char* to) const {
    constexpr int kPiece = kHalves % 2 == 0 ? 4 : 2;
#pragma unroll
    for (int piece = 0; piece < 2 * kHalves / kPiece; ++piece) {
      Words<kPiece> words;
#pragma unroll
      for (int word = 0; word < kPiece; ++word) {
        const int half = 2 * (piece * kPiece + word);
        words.at[word] = pair<kHalves>(half, half + 1);
      }
      reinterpret_cast<Words<kPiece>*>(to)[piece] = words;
    }
  }

 private:
  static constexpr int kPiecePixels = First::kWidth % 4 == 0 && kReadsPlanes ? 4
                                      : First::kWidth % 2 == 0               ? 2
                                                                             : 1;

  unsigned words_[kPlanes][4 * kPixelWords];
};

/// A thread's share of `kRows` rows of `kQuads` quads: the same place in every few rows.
template <int kRows, int kQuads, int kSharers>
class PatchShare {
 public:
  void fetch(const char* input, unsigned thread, int image, int top, int left) {
    constexpr long long kPixelBytes = 4 * Quad::kPixelWords;
    const int y = top + thread / kQuads;
    const int x = left + thread % kQuads * 4;
    const char* first =
        input + image * (Quad::kPlanes * Quad::kPlaneBytes) + kPixelBytes * (y * First::kWidth + x);
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      quads_[turn].fetch(first + turn * kTurnRows * kPixelBytes * First::kWidth,
                         y + turn * kTurnRows, x, exists(turn, thread));
    }
  }

  /// Calls store(the quad, its row, its place in the row).
  template <class Store>
  void for_each(unsigned thread, const Store& store) const {
    const int row = thread / kQuads;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      if (exists(turn, thread)) store(quads_[turn], row + turn * kTurnRows, thread % kQuads);
    }
  }

 private:
  static constexpr int kTurnRows = kSharers / kQuads;
  static constexpr int kTurns = divide_up(kRows, kTurnRows);

  static bool exists(int turn, unsigned thread) {
    return thread < smaller(kTurnRows, kRows - turn * kTurnRows) * kQuads;
  }

  Quad quads_[kTurns];
};

}  // namespace besra::cuda
