#include "detect/score_calibration.hpp"

#include <cmath>

#include "detect/stages.hpp"

namespace besra {

CalibrationCurve curve_of(const ScoreCalibration& calibration, int class_id) {
  using enum ScoreCalibration::Transform;
  const ScoreCalibration::Curve curve =
      calibration.curves.at(class_id).value_or(ScoreCalibration::Curve{.min_score = INFINITY});
  return {.takes_log = calibration.transform != kIdentity,
          .takes_odds = calibration.transform == kInverseLogistic,
          .least_logged = ScoreCalibration::kLeastLogged,
          .scale = curve.scale,
          .slope = curve.slope,
          .offset = curve.offset,
          .min_score = curve.min_score.value_or(-INFINITY),
          .default_score = calibration.default_score};
}

float ScoreCalibration::operator()(int class_id, float score) const {
  return curve_of(*this, class_id)(score);
}

Selection before_calibration(Selection selection, const ScoreCalibration& calibration) {
  selection.score = calibration.least_raw_score;
  for (auto& [id, own] : selection.per_class) own.score.reset();
  // A caller who asks for more than the network's NMS would give gets more, as from other models.
  const int most = calibration.most_raw_detections;
  int& limit = selection.max_detections;
  limit = most > 0 && limit > 0 ? std::max(most, limit) : 0;
  return selection;
}

void calibrate(Candidates& kept, const ScoreCalibration& calibration, const Selection& selection,
               int classes) {
  const std::vector<float> thresholds = score_thresholds(selection, classes);
  std::vector<Candidate>& items = kept.items;
  const std::size_t before = items.size();
  for (Candidate& item : items) item.score = calibration(item.class_id, item.score);
  std::erase_if(items,
                [&](const Candidate& item) { return !(item.score > thresholds[item.class_id]); });
  // The network's NMS nearly always fills its places, mostly with what then fails the threshold.
  kept.truncated &= items.size() == before;
  std::ranges::sort(items, ranks_before);
  if (selection.max_detections > 0 && std::ssize(items) > selection.max_detections) {
    items.resize(selection.max_detections);
    kept.truncated = true;
  }
}

}  // namespace besra
