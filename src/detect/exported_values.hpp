#pragma once

// The values by which `besra export` shows the head "besra" its N decoded candidates, and a
// Detector its way in. Exported files hold these names, so they never change.

#include "detect/model.hpp"

namespace besra::exported {

/// The entry of the metadata in which an export describes itself.
constexpr const char* kDescription = "besra";

constexpr const char* kBoxes = "besra/boxes";  ///< [1, N, 4]: x1, y1, x2, y2 in input pixels.
/// In place of kBoxes, where they and the keypoints are in pixels of the source.
constexpr const char* kSourceBoxes = "besra/source_boxes";
constexpr const char* kScores = "besra/scores";             ///< [1, N, classes]
constexpr const char* kAngles = "besra/angles";             ///< [1, N, 1]
constexpr const char* kKeypoints = "besra/keypoints";       ///< [1, N, K, 3]: x, y, score.
constexpr const char* kMaskWeights = "besra/mask_weights";  ///< [1, N, M]
constexpr const char* kPrototypes = "besra/prototypes";     ///< [1, M, rows, columns]
/// In place of kPrototypes, where masks are not cut to their boxes.
constexpr const char* kUncutPrototypes = "besra/uncut_prototypes";

/// In place of kScores, where top-k applies to each level: [1, the level's candidates, classes].
std::string scores_of_level(std::size_t level);

/// The picture once it is resized and padded, from 0 to 255: [1, 3, H, W] in RGB, or [1, 1, H, W].
constexpr const char* kPicture = "besra/picture";
constexpr const char* kGrayPicture = "besra/gray_picture";

/// What the export feeds the source network's side input with: f32 [1, 2], or [1, H, W].
std::string side_value(InputRole role);

/// The model with those three kinds of value as its inputs. A Detector places the picture itself,
/// and an export that it handed the result would take that for the source. Others stay as they are.
Model fed_past_placement(Model model);

}  // namespace besra::exported
