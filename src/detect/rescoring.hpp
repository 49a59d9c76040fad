#pragma once

// The arithmetic of Matrix NMS and of score calibration, for the host and for GPU kernels alike.

#include "detect/decoding.hpp"

namespace besra {

/// Whether the boxes touch or overlap.
BESRA_ANYWHERE bool meet(const Outline& a, const Outline& b) {
  return a.x2 >= b.x1 && b.x2 >= a.x1 && a.y2 >= b.y1 && b.y2 >= a.y1;
}

/// The factor by which Matrix NMS lowers a score for a better box that overlaps it.
struct MatrixDecay {
  bool gaussian;
  float sigma;

  /// `its_own` is the better box's largest overlap with a yet better one, which weakens it.
  BESRA_ANYWHERE float operator()(float overlap, float its_own) const {
    if (gaussian) return expf((its_own * its_own - overlap * overlap) * sigma);
    return its_own < 1 ? (1 - overlap) / (1 - its_own) : 1;
  }
};

/// Turns one class's score x into scale / (1 + e^-(slope g(x) + offset)), as a
/// ScoreCalibration says.
struct CalibrationCurve {
  bool takes_log;   ///< g(x) is log x, and not x...
  bool takes_odds;  ///< ...less log(1 - x).
  double least_logged;
  float scale;
  float slope;
  float offset;
  float min_score;  ///< A lower score becomes `default_score`.
  float default_score;

  BESRA_ANYWHERE float operator()(float score) const {
    if (score < min_score) return default_score;
    double x = takes_log ? finite_log(score) : score;
    if (takes_odds) x -= finite_log(1 - double{score});
    return static_cast<float>(scale / (1 + exp(-(slope * x + offset))));
  }

  BESRA_ANYWHERE double finite_log(double x) const {
    return x >= least_logged ? log(x) : 2 * log(least_logged) - log(2 * least_logged - x);
  }
};

}  // namespace besra
