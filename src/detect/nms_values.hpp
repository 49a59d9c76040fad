#pragma once

// The values by which Paddle's importer shows what enters its NMS. Matrix NMS is a loop, so the
// graph does not show that.

namespace besra::nms {

constexpr const char* kBoxes = "nms/boxes";    ///< [1, N, 4]: x1, y1, x2, y2.
constexpr const char* kScores = "nms/scores";  ///< [1, classes, N]

}  // namespace besra::nms
