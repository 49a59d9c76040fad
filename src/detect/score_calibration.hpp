#pragma once

#include <optional>
#include <vector>

namespace besra {

/// TFLite's calibration: a score x becomes scale / (1 + e^-(slope g(x) + offset)), with a curve for
/// each class. It follows NMS, which goes by the network's own scores.
struct ScoreCalibration {
  /// g(x): x, log x, or log x - log(1 - x).
  enum class Transform { kIdentity, kLog, kInverseLogistic };

  struct Curve {
    float scale = 1;
    float slope = 1;
    float offset = 0;
    std::optional<float> min_score;  ///< A lower score becomes `default_score`.
  };

  /// Below this, the logarithm goes on as its own mirror image, so that it is finite at 0.
  static constexpr float kLeastLogged = 1e-16F;

  Transform transform = Transform::kIdentity;
  float default_score = 0;
  std::vector<std::optional<Curve>> curves;  ///< By class. One without any gets `default_score`.
  /// What the network's own NMS lets through: scores above this, and at most so many; 0 for all.
  float least_raw_score = 0;
  int most_raw_detections = 0;

  float operator()(int class_id, float score) const;
};

}  // namespace besra
