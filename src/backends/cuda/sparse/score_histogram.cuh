#pragma once

namespace besra::cuda {

/// The scores of one image's keys, for a cut to the top-k. It is all zeros between runs.
struct alignas(16) ScoreHistogram {
  static constexpr int kBins = 1024;
  static constexpr int kMostLevels = 8;
  static constexpr int kThreads = 1024;  ///< Of the kernels that use it.

  /// By level if each has a top-k of its own. The best scores are in the first bin.
  unsigned counts[kMostLevels][kBins];
  unsigned kept;          ///< The keys that the cut has kept so far.
  unsigned ended_blocks;  ///< Of the cut.
};

}  // namespace besra::cuda
