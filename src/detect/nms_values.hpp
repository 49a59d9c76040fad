#pragma once

// The values by which an importer shows any head what enters a network's own NMS, where that is
// more than one NonMaxSuppression layer can say.

namespace besra::nms {

constexpr const char* kBoxes = "nms/boxes";    ///< [1, N, 4]: x1, y1, x2, y2.
constexpr const char* kScores = "nms/scores";  ///< [1, classes, N]

}  // namespace besra::nms
