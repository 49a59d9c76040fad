// Fills each image's ScoreHistogram, if it has more keys than its top-k lets into NMS.

#include "backends/cuda/sparse/cut_keys.cuh"

namespace besra::cuda {

extern "C" __global__ void __launch_bounds__(ScoreHistogram::kThreads)
    count_scores(const __grid_constant__ DecoderArguments head, ScoreHistogram* histograms) {
  static_assert(ScoreHistogram::kBins == ScoreHistogram::kThreads);
  __shared__ u32 counts[ScoreHistogram::kMostLevels][ScoreHistogram::kBins];
  const FoundKeys found(head);
  if (blockIdx.x >= found.blocks) return;
  for (u32 level = 0; level < found.levels; ++level) counts[level][threadIdx.x] = 0;
  __syncthreads();
  found.for_each([&](u64, u32 level, u32 bin) { atomicAdd(&counts[level][bin], 1U); });
  __syncthreads();
  for (u32 level = 0; level < found.levels; ++level) {
    if (const u32 count = counts[level][threadIdx.x]; count > 0)
      atomicAdd(&histograms[blockIdx.y].counts[level][threadIdx.x], count);
  }
}

}  // namespace besra::cuda
