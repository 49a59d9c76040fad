#pragma once

// Equal max pools of stride 1, each on the result of the one before, as in YOLO's SPPF. A block
// keeps a few channels of a whole map in shared memory, and pools rows, then columns. `Io` gives
// kStages, kLanes, kRows, kColumns, kWindowRows, kWindowColumns, kTop, kLeft,
// input(slab, row, column) and output(stage, slab, row, column, vector).

#include "backends/cuda/kernels/values.cuh"

namespace besra::cuda {

template <class Io>
__forceinline__ void pool_chain(const Io& io) {
  constexpr u32 kPixels = Io::kRows * Io::kColumns;
  using Map = float[Io::kLanes][kPixels];
  __shared__ Map whole, across;
  const auto put = [](Map& map, u32 pixel, const Vec<float, Io::kLanes>& x) {
#pragma unroll
    for (int lane = 0; lane < Io::kLanes; ++lane) map[lane][pixel] = x[lane];
  };
  const auto highest = [](const Map& map, u32 start, u32 step, int first, int taps, u32 extent) {
    return each<float, Io::kLanes>([&](int lane) {
      float result = -infinity();
#pragma unroll
      for (int tap = 0; tap < taps; ++tap) {
        const u32 at = first + tap;
        if (at < extent) result = fmaxf(result, map[lane][start + at * step]);
      }
      return result;
    });
  };

  for (u32 pixel = threadIdx.x; pixel < kPixels; pixel += blockDim.x) {
    put(whole, pixel, io.input(blockIdx.x, pixel / Io::kColumns, pixel % Io::kColumns));
  }
#pragma unroll
  for (int stage = 0; stage < Io::kStages; ++stage) {
    __syncthreads();
    for (u32 pixel = threadIdx.x; pixel < kPixels; pixel += blockDim.x) {
      const u32 column = pixel % Io::kColumns;
      put(across, pixel,
          highest(whole, pixel - column, 1, column - Io::kLeft, Io::kWindowColumns, Io::kColumns));
    }
    __syncthreads();
    for (u32 pixel = threadIdx.x; pixel < kPixels; pixel += blockDim.x) {
      const u32 row = pixel / Io::kColumns;
      const u32 column = pixel % Io::kColumns;
      const auto x =
          highest(across, column, Io::kColumns, row - Io::kTop, Io::kWindowRows, Io::kRows);
      put(whole, pixel, x);
      io.output(stage, blockIdx.x, row, column, x);
    }
  }
}

}  // namespace besra::cuda
