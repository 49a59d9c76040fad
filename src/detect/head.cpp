#include "detect/head.hpp"

#include "core/error.hpp"

namespace besra {
namespace {

float checked_fraction(float value, std::string_view what) {
  require(value >= 0 && value <= 1, ErrorCode::kInvalidArgument,
          "the {} threshold must be from 0 to 1, not {}", what, value);
  return value;
}

int checked_count(int value, std::string_view what) {
  require(value >= 0, ErrorCode::kInvalidArgument, "{} must be 0 (no limit) or more, not {}", what,
          value);
  return value;
}

}  // namespace

Selection overridden(Selection defaults, const DetectOptions& options) {
  if (options.score) defaults.score = checked_fraction(*options.score, "score");
  if (options.iou) defaults.iou = checked_fraction(*options.iou, "IoU");
  // A cfg's threshold is for its own measure, but a caller who names an IoU means an IoU.
  if (options.iou && defaults.overlap == Overlap::kDiou) defaults.overlap = Overlap::kIou;
  if (options.top_k) defaults.top_k = checked_count(*options.top_k, "top-k");
  if (options.max_detections) {
    defaults.max_detections = checked_count(*options.max_detections, "max-detections");
  }
  for (auto& [id, own] : defaults.per_class) {
    if (options.score) own.score.reset();
    if (options.iou) own.iou.reset();
    if (options.max_detections) own.top_k.reset();
  }
  if (options.nms) defaults.nms = *options.nms;
  for (const int id : options.classes) {
    require(id >= 0, ErrorCode::kInvalidArgument, "a class id cannot be negative: {}", id);
  }
  if (!options.classes.empty()) defaults.classes = options.classes;
  if (options.multi_label) defaults.multi_label = *options.multi_label;
  return defaults;
}

}  // namespace besra
