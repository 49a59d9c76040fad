#include "detect/score_calibration.hpp"

#include <cmath>

#include "detect/stages.hpp"

namespace besra {
namespace {

double finite_log(double x) {
  constexpr double kLeast = ScoreCalibration::kLeastLogged;
  return x >= kLeast ? std::log(x) : 2 * std::log(kLeast) - std::log(2 * kLeast - x);
}

}  // namespace

float ScoreCalibration::operator()(int class_id, float score) const {
  const std::optional<Curve>& curve = curves.at(class_id);
  if (!curve || score < curve->min_score) return default_score;
  double x = transform == Transform::kIdentity ? score : finite_log(score);
  if (transform == Transform::kInverseLogistic) x -= finite_log(1 - double{score});
  return static_cast<float>(curve->scale / (1 + std::exp(-(curve->slope * x + curve->offset))));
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
