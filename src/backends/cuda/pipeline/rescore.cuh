#pragma once

// What the kernels between two passes of suppress.cu share. They give new scores to the candidates
// that one pass kept, and list those that still pass for the next, as find.cu does for the first.

#include "backends/cuda/kernels/select.cuh"
#include "backends/cuda/pipeline/parameters.cuh"

namespace besra::cuda {

/// One image's candidates from the earlier pass, best first. blockIdx.y is the image.
class Rescoring {
 public:
  explicit Rescoring(const RescoreArguments& arguments)
      : next_(arguments.next), earlier_(*arguments.earlier) {}

  int count() const { return blockIdx.y < earlier_.images ? tally().count : 0; }
  Tally& tally() const { return earlier_.tallies[blockIdx.y]; }
  const Candidate& operator[](int i) const {
    return earlier_.kept[u64{blockIdx.y} * earlier_.capacity + i];
  }
  /// A float for each candidate, in memory that neither pass needs now.
  float* scratch() const {
    return reinterpret_cast<float*>(earlier_.suppressors + blockIdx.y * earlier_.key_capacity);
  }

  /// Calls visit(j, overlap) for this lane's share of the better candidates that Matrix NMS
  /// compares candidate i with.
  template <class Visit>
  __forceinline__ void for_each_better(int i, const Visit& visit) const {
    const Candidate own = (*this)[i];
    const OverlapRule rule = next_.images[blockIdx.y].rule;
    for (int j = threadIdx.x % 32; j < i; j += 32) {
      const Candidate& better = (*this)[j];
      if (earlier_.decays_by_class && better.class_id != own.class_id) continue;
      if (meet(better.outline, own.outline))
        visit(j, overlap_of(rule, better.outline, own.outline));
    }
  }

  /// Returns whether the new score passes.
  bool hand_on(const Candidate& candidate, float score) const {
    if (!(score > next_.score_thresholds[candidate.class_id])) return false;
    const PlacedLevel& placed = next_.levels[candidate.level];
    const int channel = placed.level.class_ids.exists() ? 0 : candidate.class_id;
    const u64 place = blockIdx.y * earlier_.key_capacity + atomicAdd(next_.found + blockIdx.y, 1);
    earlier_.keys[place] = make_key(rank_of(score), placed.number_of(candidate.index, channel));
    return true;
  }

  /// Calls visit(i) with a whole warp for each candidate.
  template <class Visit>
  __forceinline__ void by_warps(const Visit& visit) const {
    constexpr int kWarps = kRescoreThreads / 32;
    for (int i = blockIdx.x * kWarps + threadIdx.x / 32; i < count(); i += gridDim.x * kWarps)
      visit(i);
  }

 private:
  const DecoderArguments& next_;
  const CallParameters& earlier_;
};

inline float warp_max(float x) {
#pragma unroll
  for (u32 distance = 1; distance < 32; distance *= 2) {
    x = fmaxf(x, __shfl_xor_sync(kWholeWarp, x, distance));
  }
  return x;
}

}  // namespace besra::cuda
