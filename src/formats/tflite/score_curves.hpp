#pragma once

#include <string_view>

#include "detect/score_calibration.hpp"

namespace besra::tflite {

/// Reads a line for each class: empty, or its scale, slope, offset and perhaps its least score.
std::vector<std::optional<ScoreCalibration::Curve>> parse_score_curves(std::string_view text);

}  // namespace besra::tflite
