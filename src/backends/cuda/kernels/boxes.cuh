#pragma once

// Tests of boxes for NMS.

#include "backends/cuda/kernels/values.cuh"
#include "detect/overlap.hpp"

namespace besra::cuda {

/// An upright box that one instruction loads.
struct alignas(16) Corners {
  float x1, y1, x2, y2;
};

/// False only if the boxes' IoU is at most `iou`. It has no branch and no division: with areas A
/// and B, an intersection I has I / (A + B - I) > iou where I > (A + B) iou / (1 + iou). The factor
/// of 0.999 allows for rounding.
inline bool may_overlap(Corners a, const Outline& b, float iou) {
  const float width = fmaxf(fminf(a.x2, b.x2) - fmaxf(a.x1, b.x1), 0);
  const float height = fminf(a.y2, b.y2) - fmaxf(a.y1, b.y1);
  const float areas = fmaf(a.x2 - a.x1, a.y2 - a.y1, (b.x2 - b.x1) * (b.y2 - b.y1));
  return width * height > areas * (0.999F * iou / (1 + iou));
}

/// Greedy NMS among a warp's boxes, which are in order. `hits` has a bit for each earlier lane that
/// overlaps this one. Returns a bit for each lane that is kept.
inline u32 suppress_in_warp(bool takes_part, u32 hits) {
  // Each pass settles at least one more lane, and most often all of them.
  u32 kept = 0;
  for (u32 before = ~kept; kept != before;) {
    before = kept;
    kept = __ballot_sync(kWholeWarp, takes_part && (hits & kept) == 0);
  }
  return kept;
}

}  // namespace besra::cuda
