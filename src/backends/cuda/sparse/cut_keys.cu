// Drops the keys that are too far down an image's ScoreHistogram to be among its top-k, so that
// their boxes need not be computed. It lists the boxes of the others anew. The exact top-k is still
// suppress.cu's to find.

#include "backends/cuda/sparse/cut_keys.cuh"

namespace besra::cuda {

struct Cut {
  u32 last_bin;
  u32 kept;  ///< The keys in the bins up to that one.
};

/// For a whole warp: the fewest bins that hold `wanted` keys, or else all.
inline Cut cut_of(const u32* counts, u32 wanted) {
  const u32 lane = threadIdx.x % 32;
  const auto first_lane_with_enough = [&](u32 sum) {
    return __ffs(__ballot_sync(kWholeWarp, sum >= wanted || lane == 31)) - 1;
  };
  u32 own = 0;
#pragma unroll
  for (u32 i = 0; i < 8; ++i) {
    for (const u32 count : reinterpret_cast<const Chunk<u32, 4>*>(counts)[8 * lane + i].items)
      own += count;
  }
  const u32 coarse = warp_prefix_sum(own);
  const u32 range = first_lane_with_enough(coarse);
  const u32 fine =
      __shfl_sync(kWholeWarp, coarse - own, range) + warp_prefix_sum(counts[32 * range + lane]);
  const u32 bin = first_lane_with_enough(fine);
  return {32 * range + bin, __shfl_sync(kWholeWarp, fine, bin)};
}

inline u32 box_of(const DecoderArguments& head, u64 key) {
  int level = head.level_count - 1;
  while (head.levels[level].first_key > index_of(key)) --level;
  const PlacedLevel& placed = head.levels[level];
  return placed.first_box + (index_of(key) - placed.first_key) / placed.level.class_channels;
}

/// `scratch` has room for `room` keys of each image, which is no more than it has boxes.
extern "C" __global__ void __launch_bounds__(ScoreHistogram::kThreads, 1)
    cut_keys(const __grid_constant__ DecoderArguments head, ScoreHistogram* histograms,
             u64* scratch, u32 room) {
  __shared__ Cut cuts[ScoreHistogram::kMostLevels];
  __shared__ bool is_last_block;
  const FoundKeys found(head);
  if (blockIdx.x >= found.blocks) return;
  const u32 image = blockIdx.y;
  ScoreHistogram& histogram = histograms[image];
  if (const u32 level = threadIdx.x / 32; level < found.levels) {
    const Cut cut = cut_of(histogram.counts[level], found.wanted);
    if (threadIdx.x % 32 == 0) cuts[level] = cut;
  }
  __syncthreads();
  u32 kept = 0;
  for (u32 level = 0; level < found.levels; ++level) kept += cuts[level].kept;
  const bool is_cut = kept < found.count && kept <= room;

  volatile u64* kept_keys = scratch + u64{image} * room;
  if (is_cut) {
    found.for_each([&](u64 key, u32 level, u32 bin) {
      if (bin <= cuts[level].last_bin) kept_keys[atomicAdd(&histogram.kept, 1U)] = key;
    });
  }

  // The last block to end knows that no other still reads the keys or the histogram.
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) is_last_block = atomicAdd(&histogram.ended_blocks, 1U) == found.blocks - 1;
  __syncthreads();
  if (!is_last_block) return;
  __threadfence();
  for (u32 level = 0; level < found.levels; ++level) histogram.counts[level][threadIdx.x] = 0;
  if (threadIdx.x == 0) histogram.kept = histogram.ended_blocks = 0;
  if (!is_cut) return;
  for (u32 i = threadIdx.x; i < kept; i += ScoreHistogram::kThreads) {
    const u64 key = kept_keys[i];
    found.keys[i] = key;
    head.listed[u64{image} * head.boxes + i] = box_of(head, key);
  }
  if (threadIdx.x == 0) {
    head.found[image] = head.listed_counts[image] = kept;
    head.spare_keys[image] = found.spare;
  }
}

}  // namespace besra::cuda
