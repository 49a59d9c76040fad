#pragma once

// What count_scores.cu and cut_keys.cu share.

#include "backends/cuda/kernels/select.cuh"
#include "backends/cuda/pipeline/parameters.cuh"
#include "backends/cuda/sparse/score_histogram.cuh"

namespace besra::cuda {

/// The keys that the search has found in the image blockIdx.y.
class FoundKeys {
 public:
  static constexpr u32 kLoads = 4;
  static constexpr u32 kChunk = kLoads * ScoreHistogram::kThreads;

  /// It waits for the kernels before this one.
  explicit FoundKeys(const DecoderArguments& head)
      : keys(head.call->keys + blockIdx.y * head.call->key_capacity),
        spare(32 + head.call->top_k / 32),
        wanted(head.call->top_k + spare),
        levels(head.call->top_k_per_level ? head.level_count : 1) {
    const bool has_top_k = head.call->top_k > 0 && levels <= ScoreHistogram::kMostLevels;
#pragma unroll
    for (u32 level = 1; level < ScoreHistogram::kMostLevels; ++level) {
      first_keys_[level] = level < levels ? head.levels[level].first_key : ~0U;
    }
    await_inputs();
    release_dependents();
    count = head.found[blockIdx.y];
    blocks = has_top_k && count > wanted ? min(gridDim.x, (count + kChunk - 1) / kChunk) : 0;
  }

  /// Calls visit(key, level, bin) for this thread's share of the keys.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (u32 first = blockIdx.x * kChunk + threadIdx.x; first < count; first += blocks * kChunk) {
      u64 loaded[kLoads];
#pragma unroll
      for (u32 i = 0; i < kLoads; ++i) {
        const u32 at = first + i * ScoreHistogram::kThreads;
        loaded[i] = at < count ? keys[at] : 0;
      }
#pragma unroll
      for (const u64 key : loaded) {
        if (key != 0) visit(key, level_of(key), bin_of(key));
      }
    }
  }

  u64* keys;
  u32 spare;   ///< As in DecoderArguments::spare_keys.
  u32 wanted;  ///< Of each level.
  u32 levels;
  u32 count;
  u32 blocks;  ///< Those that have a share. There are none if there is nothing to cut.

 private:
  /// There are 128 bins to each halving of the score, from 1 down.
  static u32 bin_of(u64 key) {
    const int steps = static_cast<int>(rank_of(1.0F) >> 16) - static_cast<int>(key >> 48);
    return min(max(steps, 0), ScoreHistogram::kBins - 1);
  }

  u32 level_of(u64 key) const {
    u32 level = 0;
#pragma unroll
    for (u32 i = 1; i < ScoreHistogram::kMostLevels; ++i) level += index_of(key) >= first_keys_[i];
    return level;
  }

  u32 first_keys_[ScoreHistogram::kMostLevels];
};

}  // namespace besra::cuda
