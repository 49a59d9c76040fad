#include "export/calibrate.hpp"

namespace besra {
namespace {

Term finite_log(const Term& x) {
  constexpr float kLeast = ScoreCalibration::kLeastLogged;
  const Term least = x.constant({kLeast});
  const Term mirrored =
      (x.at_most(least) * -1 + 2 * kLeast).apply("Log") * -1 + 2 * std::log(kLeast);
  return x.above(least).apply("Where", {x.at_least(least).apply("Log").name, mirrored.name});
}

}  // namespace

Term write_calibration(const Term& scores, int classes, const ScoreCalibration& calibration) {
  using Transform = ScoreCalibration::Transform;
  constexpr float kHighest = std::numeric_limits<float>::max();
  std::vector<float> scales;
  std::vector<float> slopes;
  std::vector<float> offsets;
  std::vector<float> least;
  for (const auto& own : std::span(calibration.curves).first(classes)) {
    const auto curve = own.value_or(ScoreCalibration::Curve{.min_score = kHighest});
    scales.push_back(curve.scale);
    slopes.push_back(curve.slope);
    offsets.push_back(curve.offset);
    least.push_back(curve.min_score.value_or(-kHighest));
  }
  Term x = calibration.transform == Transform::kIdentity ? scores : finite_log(scores);
  if (calibration.transform == Transform::kInverseLogistic) x = x - finite_log(scores * -1 + 1);
  const Term curved =
      (x * x.constant(slopes) + x.constant(offsets)).apply("Sigmoid") * x.constant(scales);
  return x.constant(least).above(scores).apply(
      "Where", {x.writer->scalar(calibration.default_score), curved.name});
}

}  // namespace besra
