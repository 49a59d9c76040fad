#pragma once

// A cheap first test for NMS, for the host and for GPU kernels alike.

#include "detect/overlap.hpp"

namespace besra {

/// Two boxes can overlap by more than `threshold` only if their reaches meet.
BESRA_ANYWHERE Outline reach_of(const Outline& box, const OverlapRule& rule, float threshold) {
  if (rule.measure == Overlap::kPolygon) return bounds_of(box);
  if (rule.measure == Overlap::kIouInclusive) return {box.x1, box.y1, box.x2 + 1, box.y2 + 1};
  if (rule.measure == Overlap::kIouInclusiveInSource)
    return {box.x1, box.y1, box.x2 + rule.pixel_x, box.y2 + rule.pixel_y};
  if (rule.measure != Overlap::kProbabilistic) return box;
  // The Bhattacharyya distance is at least dx^2 / (4 (variance a + variance b)) along each axis.
  const float distance = -logf(fmaxf(threshold * (2 - threshold), 1e-30F));
  const Covariance spread = covariance_of(box);
  const float half_width = 2.01F * sqrtf(distance * spread.xx);
  const float half_height = 2.01F * sqrtf(distance * spread.yy);
  const float x = (box.x1 + box.x2) / 2;
  const float y = (box.y1 + box.y2) / 2;
  return {x - half_width, y - half_height, x + half_width, y + half_height};
}

}  // namespace besra
