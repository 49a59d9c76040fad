#pragma once

// The values by which `besra export` shows the head "besra" its N decoded candidates. Exported
// files hold these names, so they never change. Coordinates are in input pixels.

namespace besra::exported {

constexpr const char* kBoxes = "besra/boxes";               ///< [1, N, 4]: x1, y1, x2, y2.
constexpr const char* kScores = "besra/scores";             ///< [1, N, classes]
constexpr const char* kAngles = "besra/angles";             ///< [1, N, 1]
constexpr const char* kKeypoints = "besra/keypoints";       ///< [1, N, K, 3]: x, y, score.
constexpr const char* kMaskWeights = "besra/mask_weights";  ///< [1, N, M]
constexpr const char* kPrototypes = "besra/prototypes";     ///< [1, M, rows, columns]

}  // namespace besra::exported
