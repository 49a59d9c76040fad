#pragma once

#include "detect/score_calibration.hpp"
#include "network/term.hpp"

namespace besra {

/// Writes the calibration of `scores` [..., classes].
Term write_calibration(const Term& scores, int classes, const ScoreCalibration& calibration);

}  // namespace besra
