#pragma once

// Equal max pools of stride 1, each on the result of the one before, as in YOLO's SPPF. A block
// takes a few channels of a few rows. It pools down the columns from global memory, and then along
// the rows in shared memory. `Io` gives:
//   kStages, kRows, kColumns, kBlockRows
//   kTop, kBottom, kLeft, kRight  how far one window reaches
//   kVectors, kLanes              a block takes so many vectors of so many channels from each pixel
//   kInHalves                     whether FP16 holds all that the results can
//   input(vector, row, column), output(stage, vector, row, column, values)
//   neighbour(vector, row, column), which is input() as a PoolVector, and need not be watched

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

/// A chain of n pools is one pool whose window reaches n times as far.
template <class Io>
__forceinline__ void pool_chain(const Io& io) {
  using Vector = PoolVector<Io::kLanes, Io::kInHalves>;
  constexpr u32 kInRow = Io::kColumns * Io::kVectors;
  constexpr u32 kBands = (Io::kRows + Io::kBlockRows - 1) / Io::kBlockRows;
  __shared__ Vector tall[Io::kStages][Io::kBlockRows * kInRow];
  const u32 own = threadIdx.x;
  const u32 vector = blockIdx.x / kBands * Io::kVectors + own % Io::kVectors;
  const int row = blockIdx.x % kBands * Io::kBlockRows + own / kInRow;
  const int column = own % kInRow / Io::kVectors;
  const bool is_active = own < Io::kBlockRows * kInRow && row < int{Io::kRows};

  // A tap outside the map repeats one inside, which needs no branch.
  if (is_active) {
    Vector x = Vector::of(io.input(vector, row, column));
#pragma unroll
    for (int stage = 0; stage < Io::kStages; ++stage) {
#pragma unroll
      for (int tap = 1; tap <= Io::kTop; ++tap) {
        x.raise_to(io.neighbour(vector, max(row - stage * int{Io::kTop} - tap, 0), column));
      }
#pragma unroll
      for (int tap = 1; tap <= Io::kBottom; ++tap) {
        x.raise_to(
            io.neighbour(vector, min(row + stage * Io::kBottom + tap, Io::kRows - 1), column));
      }
      tall[stage][own] = x;
    }
  }
  __syncthreads();
  if (!is_active) return;
#pragma unroll
  for (int stage = 0; stage < Io::kStages; ++stage) {
    const Vector* line = tall[stage] + own - column * Io::kVectors;
    Vector x = tall[stage][own];
#pragma unroll
    for (int tap = 1; tap <= (stage + 1) * Io::kLeft; ++tap) {
      x.raise_to(line[max(column - tap, 0) * Io::kVectors]);
    }
#pragma unroll
    for (int tap = 1; tap <= (stage + 1) * Io::kRight; ++tap) {
      x.raise_to(line[min(column + tap, int{Io::kColumns} - 1) * Io::kVectors]);
    }
    io.output(stage, vector, row, column, x.values());
  }
}

}  // namespace besra::cuda
