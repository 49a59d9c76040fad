#pragma once

#include "besra/detection.hpp"
#include "besra/options.hpp"

namespace besra {

/// Turns the detections in a part of an image, which starts at `left` and `top`, into those of the
/// whole image.
inline void move_into(Detections& detections, int left, int top, Size whole) {
  const auto move = [&](float& x, float& y) {
    x += static_cast<float>(left);
    y += static_cast<float>(top);
  };
  detections.width = whole.width;
  detections.height = whole.height;
  for (Detection& detection : detections.items) {
    move(detection.box.x1, detection.box.y1);
    move(detection.box.x2, detection.box.y2);
    if (detection.rotated) move(detection.rotated->cx, detection.rotated->cy);
    for (Keypoint& keypoint : detection.keypoints) move(keypoint.x, keypoint.y);
    if (!detection.mask) continue;
    detection.mask->left += left;
    detection.mask->top += top;
  }
}

}  // namespace besra
