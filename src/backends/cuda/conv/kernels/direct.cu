// Implicit GEMM on the FP32 units, for any layer. A block computes one tile; each thread computes
// kThreadPixels pixels by kThreadRuns runs of four filters, and fetches the next slab of depth into
// registers while it multiplies the one in shared memory.

#include "backends/cuda/conv/kernels/epilogue.cuh"

namespace besra::cuda {

constexpr int kThreads = kThreadsM * kThreadsN;
constexpr int kTilePixels = kThreadsM * kThreadPixels;
constexpr int kFilterTiles = divide_up(kFilters, kTileFilters);
constexpr int kDepth = kTaps * kChannels;
constexpr int kSlabs = divide_up(kDepth, kSlabDepth);

constexpr int kPiece = kInputAlignment >= 4 && kChannels % 4 == 0 ? 4 : 1;
constexpr int kLoadRows = kThreads / (kSlabDepth / kPiece);
constexpr int kInputLoads = divide_up(kTilePixels, kLoadRows);
constexpr int kWeightVectors = kSlabDepth * kTileFilters / 4;
constexpr int kWeightLoads = divide_up(kWeightVectors, kThreads);

struct Slab {
  alignas(16) float input[kSlabDepth][kTilePixels + 4];
  Words<4> weights[kWeightVectors];
};

/// A thread's share of the next slab.
struct Fetched {
  void fetch(Input image, const Words<4>* packed, int first_pixel, int group, int slab) {
    const unsigned depth = slab * kSlabDepth + threadIdx.x % (kSlabDepth / kPiece) * kPiece;
    const int dy = depth / kChannels / kWindowWidth * kDilationY - kPadY;
    const int dx = depth / kChannels % kWindowWidth * kDilationX - kPadX;
#pragma unroll
    for (int load = 0; load < kInputLoads; ++load) {
      const unsigned pixel = first_pixel + row_of(load);
      const unsigned y = pixel / kOutputWidth % kOutputHeight * kStrideY + dy;
      const unsigned x = pixel % kOutputWidth * kStrideX + dx;
#pragma unroll
      for (unsigned& word : input[load]) word = 0;
      if (depth < kDepth && pixel < kOutputPixels && y < kHeight && x < kWidth) {
        const unsigned from = (pixel / (kOutputWidth * kOutputHeight) * kHeight + y) * kWidth + x;
        Input::load<kPiece>(input[load], image.address(from, group * kChannels + depth % kChannels),
                            kPiece);
      }
    }
#pragma unroll
    for (int load = 0; load < kWeightLoads; ++load) {
      weights[load] = packed[slab * kWeightVectors + vector_of(load)];
    }
  }

  void store(Slab& slab) const {
#pragma unroll
    for (int load = 0; load < kInputLoads; ++load) {
#pragma unroll
      for (int index = 0; index < kPiece; ++index) {
        slab.input[threadIdx.x % (kSlabDepth / kPiece) * kPiece + index][row_of(load)] =
            Input::element(input[load], index);
      }
    }
#pragma unroll
    for (int load = 0; load < kWeightLoads; ++load) slab.weights[vector_of(load)] = weights[load];
  }

  // Where there are more threads than work, some repeat that of others.
  static int row_of(int load) {
    return (threadIdx.x / (kSlabDepth / kPiece) + load * kLoadRows) % kTilePixels;
  }
  static int vector_of(int load) { return (threadIdx.x + load * kThreads) % kWeightVectors; }

  unsigned input[kInputLoads][Input::words_for(kPiece)];
  Words<4> weights[kWeightLoads];
};

extern "C" __global__ void __launch_bounds__(kThreads)
    conv_direct(Input input, Output output, Residual residual, const char* packed, int backwards,
                int* alarms) {
  __shared__ Slab slabs[2];
  const unsigned block = backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const int filter_tile = block % (kGroups * kFilterTiles);
  const int first_pixel = block / (kGroups * kFilterTiles) * kTilePixels;
  const int thread_n = threadIdx.x % kThreadsN;
  const int own_row = threadIdx.x / kThreadsN * kThreadPixels;
  const Epilogue epilogue{output, residual, alarms, filter_tile / kFilterTiles};
  const auto* bias =
      reinterpret_cast<const float*>(packed) + filter_tile * kTileFilters * kFilterConstants;
  const auto* weights = reinterpret_cast<const Words<4>*>(packed + kBiasBytes) +
                        1LL * filter_tile * kSlabs * kWeightVectors;

  float sums[kThreadPixels][kThreadRuns][4];
#pragma unroll
  for (int index = 0; index < kThreadPixels * kThreadRuns * 4; ++index) {
    const int run = index / 4 % kThreadRuns;
    sums[index / 4 / kThreadRuns][run][index % 4] =
        bias[(run * kThreadsN + thread_n) * 4 + index % 4];
  }
  await_inputs();
  release_dependents();

  Fetched next;
  next.fetch(input, weights, first_pixel, epilogue.group, 0);
#pragma unroll 1
  for (int index = 0; index < kSlabs; ++index) {
    Slab& slab = slabs[index % 2];
    next.store(slab);
    __syncthreads();
    if (index + 1 < kSlabs) next.fetch(input, weights, first_pixel, epilogue.group, index + 1);
#pragma unroll 8
    for (int depth = 0; depth < kSlabDepth; ++depth) {
      unsigned a[kThreadPixels];
      Image<4, 0, 4, 8>::load<kThreadPixels>(
          a, reinterpret_cast<const char*>(&slab.input[depth][own_row]), kThreadPixels);
#pragma unroll
      for (int run = 0; run < kThreadRuns; ++run) {
        const Words<4> b = slab.weights[(depth * kThreadRuns + run) * kThreadsN + thread_n];
#pragma unroll
        for (int place = 0; place < 4 * kThreadPixels; ++place) {
          sums[place / 4][run][place % 4] +=
              __uint_as_float(a[place / 4]) * __uint_as_float(b.at[place % 4]);
        }
      }
    }
  }

  Watch watches[kThreadPixels];
#pragma unroll
  for (int place = 0; place < kThreadPixels * kThreadRuns; ++place) {
    const int row = place / kThreadRuns;
    const int run = place % kThreadRuns;
    const int pixel = first_pixel + own_row + row;
    const int filter = filter_tile % kFilterTiles * kTileFilters + (run * kThreadsN + thread_n) * 4;
    if (pixel >= kOutputPixels || filter >= kFilters) continue;
    unsigned added[Residual::words_for(4)] = {};
    epilogue.fetch<4>(added, pixel, filter);
    epilogue.finish(sums[row][run], added, pixel, filter, bias + filter % kTileFilters,
                    watches[row]);
  }
  epilogue.raise_alarms(watches, [&](int row) { return first_pixel + own_row + row; });
}

}  // namespace besra::cuda
