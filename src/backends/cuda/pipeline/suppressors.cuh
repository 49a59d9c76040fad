#pragma once

// The comparisons of NMS: one thread's box against a block's list of better ones.

#include "backends/cuda/kernels/boxes.cuh"
#include "backends/cuda/pipeline/parameters.cuh"

namespace besra::cuda {

/// A box, which may drop the later ones of its group.
struct Suppressor {
  Outline box;
  int group = 0;
};

/// In shared memory.
class SuppressorList {
 public:
  void set(u32 place, const Suppressor& suppressor) {
    const Outline& box = suppressor.box;
    corners_[place] = {box.x1, box.y1, box.x2, box.y2};
    angles_[place] = box.angle;
    groups_[place] = suppressor.group;
  }

  /// Bit i says whether suppressor first + i overlaps `own` by more than `iou`, for up to 32
  /// suppressors. Unless `wants_all`, it is content with one.
  __forceinline__ u32 find_hits(u32 first, u32 count, const Suppressor& own,
                                const OverlapRule& rule, float iou, bool wants_all) const {
    // A first look without branches or divisions, whose loads overlap, clears nearly all.
    const bool is_below_iou = rule.measure == Overlap::kIou || rule.measure == Overlap::kDiou;
    u32 suspects = 0;
#pragma unroll 4
    for (u32 i = 0; i < count; ++i) {
      const bool is_near = may_overlap(corners_[first + i], own.box, iou) | !is_below_iou;
      suspects |= static_cast<u32>(is_near & (groups_[first + i] == own.group)) << i;
    }
    u32 hits = 0;
    for (; suspects != 0 && (wants_all || hits == 0); suspects &= suspects - 1) {
      const u32 i = __ffs(suspects) - 1;
      const Corners at = corners_[first + i];
      const Outline box{at.x1, at.y1, at.x2, at.y2, angles_[first + i]};
      const float overlap = rule.measure == Overlap::kIou ? upright_iou(box, own.box)
                                                          : any_overlap(rule, box, own.box);
      if (overlap > iou) hits |= 1U << i;
    }
    return hits;
  }

 private:
  static __noinline__ float any_overlap(OverlapRule rule, Outline a, Outline b) {
    return overlap_of(rule, a, b);
  }

  Corners corners_[kSuppressThreads];
  float angles_[kSuppressThreads];
  int groups_[kSuppressThreads];
};

}  // namespace besra::cuda
