#pragma once

// The values by which the importers show the head "ssd" what enters a network's own NMS.

namespace besra::ssd {

/// [1, N, 4]: x1, y1, x2, y2 as fractions of the input.
constexpr const char* kBoxes = "ssd/boxes";
/// [1, N, classes]. A network has one of these two; in the second, class 0 is the background.
constexpr const char* kScores = "ssd/scores";
constexpr const char* kScoresWithBackground = "ssd/scores_with_background";

}  // namespace besra::ssd
