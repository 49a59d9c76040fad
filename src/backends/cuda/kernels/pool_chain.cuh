#pragma once

// Equal max pools of stride 1, each on the result of the one before, as in YOLO's SPPF. A block
// keeps a few channels of a whole map in shared memory, and pools rows, then columns. `Io` gives:
//   kThreads, kStages, kRows, kColumns, kWindowRows, kWindowColumns, kTop, kLeft
//   kVectors, kLanes  a block takes so many vectors of so many channels from each pixel
//   kInHalves         whether FP16 holds all that the results can
//   input(vector, row, column), output(stage, vector, row, column, values)

#include "backends/cuda/kernels/values.cuh"

namespace besra::cuda {

/// A vector in the form in which its maxima are taken.
template <int kLanes, bool kInHalves>
struct PoolVector {
  static constexpr int kWords = kInHalves ? kLanes / 2 : kLanes;

  __forceinline__ static PoolVector of(const Vec<float, kLanes>& x) {
    PoolVector result;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      result.words.items[i] =
          kInHalves ? pack_halves(x[2 * i], x[2 * i + 1]) : __float_as_uint(x[i]);
    }
    return result;
  }

  __forceinline__ Vec<float, kLanes> values() const {
    return each<float, kLanes>([&](int lane) {
      return kInHalves ? half_bits_to_float(words.items[lane / 2] >> lane % 2 * 16)
                       : __uint_as_float(words.items[lane]);
    });
  }

  __forceinline__ void raise_to(PoolVector other) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const u32 a = words.items[i];
      const u32 b = other.words.items[i];
      words.items[i] = kInHalves ? larger_halves(a, b)
                                 : __float_as_uint(fmaxf(__uint_as_float(a), __uint_as_float(b)));
    }
  }

  Chunk<u32, kWords> words;
};

/// The maximum of kTaps vectors that lie kStep apart, around `own`, which is at `place` of a line
/// of kExtent. A tap outside the line repeats one inside, which needs no branch.
template <int kTaps, int kBefore, int kExtent, int kStep, class Vector>
__forceinline__ Vector highest_around(const Vector* own, int place) {
  Vector result = *own;
#pragma unroll
  for (int tap = -kBefore; tap < kTaps - kBefore; ++tap) {
    if (tap == 0) continue;
    result.raise_to(own[(tap < 0 ? max(tap, -place) : min(tap, kExtent - 1 - place)) * kStep]);
  }
  return result;
}

template <class Io>
__forceinline__ void pool_chain(const Io& io) {
  using Vector = PoolVector<Io::kLanes, Io::kInHalves>;
  constexpr u32 kRowVectors = Io::kColumns * Io::kVectors;
  constexpr u32 kCount = Io::kRows * kRowVectors;
  __shared__ Vector whole[kCount], across[kCount];
  const auto for_own_vectors = [](const auto& visit) {
#pragma unroll
    for (u32 first = 0; first < kCount; first += Io::kThreads) {
      const u32 at = first + threadIdx.x;
      if (at >= kCount) break;
      visit(at, blockIdx.x * Io::kVectors + at % Io::kVectors, at / kRowVectors,
            at % kRowVectors / Io::kVectors);
    }
  };

  for_own_vectors([&](u32 at, u32 vector, u32 row, u32 column) {
    whole[at] = Vector::of(io.input(vector, row, column));
  });
#pragma unroll 1
  for (int stage = 0; stage < Io::kStages; ++stage) {
    __syncthreads();
    for_own_vectors([&](u32 at, u32, u32, u32 column) {
      across[at] = highest_around<Io::kWindowColumns, Io::kLeft, Io::kColumns, Io::kVectors>(
          whole + at, column);
    });
    __syncthreads();
    for_own_vectors([&](u32 at, u32 vector, u32 row, u32 column) {
      const Vector x =
          highest_around<Io::kWindowRows, Io::kTop, Io::kRows, kRowVectors>(across + at, row);
      whole[at] = x;
      io.output(stage, vector, row, column, x.values());
    });
  }
}

}  // namespace besra::cuda
