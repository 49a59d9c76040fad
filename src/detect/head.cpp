#include "detect/head.hpp"

#include <algorithm>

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
  if (options.iou) defaults.matrix.reset();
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
  if (options.classes == std::vector{kAllClasses}) {
    defaults.classes.clear();
  } else if (!options.classes.empty()) {
    const int least = std::ranges::min(options.classes);
    require(least >= 0, ErrorCode::kInvalidArgument, "a class id cannot be negative: {}", least);
    defaults.classes = options.classes;
  }
  if (options.multi_label) defaults.multi_label = *options.multi_label;
  return defaults;
}

Selection selection_of(const Head& head, const DetectOptions& options) {
  Selection selection = overridden(head.defaults, options);
  if (options.iou && !options.nms && !suppresses(head)) selection.nms = NmsMode::kClass;
  return selection;
}

void check_classes(const Head& head, const DetectOptions& options) {
  for (const int id : options.classes) {
    require(head.classes == 0 || id < head.classes, ErrorCode::kInvalidArgument,
            "there is no class {}: the model has {} classes, counted from 0", id, head.classes);
  }
}

bool suppresses(const Head& head) {
  return head.defaults.nms != NmsMode::kNone ||
         (head.clustering && head.clustering->mode != Clustering::Mode::kAsIs);
}

std::optional<Size> tile_of(const Head& head, const DetectOptions& options) {
  const std::optional<Size> tile = options.tile ? options.tile : head.stated.tile;
  return tile == kNoTiles ? std::nullopt : tile;
}

}  // namespace besra
