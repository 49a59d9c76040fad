#include "detect/mask.hpp"
#include "detect/stages.hpp"

namespace besra {
namespace {

/// Unequal factors shear a turned box. Its two axes keep their lengths, and the longer one its
/// direction.
RotatedBox rotated_in_source(const ToSource& way, const Outline& box) {
  const float c = std::cos(box.angle);
  const float s = std::sin(box.angle);
  RotatedBox result{way.x((box.x1 + box.x2) / 2), way.y((box.y1 + box.y2) / 2),
                    positive(box.x2 - box.x1) * std::hypot(c * way.factor_x, s * way.factor_y),
                    positive(box.y2 - box.y1) * std::hypot(s * way.factor_x, c * way.factor_y),
                    box.angle};
  if (way.factor_x != way.factor_y) {
    result.angle = result.width >= result.height ? std::atan2(s * way.factor_y, c * way.factor_x)
                                                 : std::atan2(s * way.factor_x, c * way.factor_y);
  }
  return result;
}

void add_roi_maps(Detection& detection, const RoiMaps& maps, std::span<const float> values,
                  const Outline& box, const ToSource& way, const Placement& placement) {
  if (maps.kind == RoiMaps::kHeatMaps) {
    detection.keypoints = find_peaks(maps, values, box);
    for (Keypoint& point : detection.keypoints) point = {way.x(point.x), way.y(point.y)};
    return;
  }
  const Outline area = maps.kind == RoiMaps::kInputMask
                           ? Outline{0, 0, static_cast<float>(placement.input.width),
                                     static_cast<float>(placement.input.height)}
                           : box;
  detection.mask =
      paste_mask(maps, values, {way.x(area.x1), way.y(area.y1), way.x(area.x2), way.y(area.y2)},
                 placement.source.width, placement.source.height);
}

}  // namespace

ToSource way_to_source(Decoding::Space space, const Placement& placement) {
  ToSource way{static_cast<float>(placement.source.width),
               static_cast<float>(placement.source.height)};
  if (space == Decoding::Space::kInputPixels) {
    way.left = static_cast<float>(placement.left);
    way.top = static_cast<float>(placement.top);
    way.factor_x = 1 / placement.scale_x;
    way.factor_y = 1 / placement.scale_y;
  } else if (space == Decoding::Space::kSourceFractions) {
    way.factor_x = way.width;
    way.factor_y = way.height;
  }
  return way;
}

Detections to_detections(const Decoding& decoding, const Candidates& kept,
                         std::span<const float> extras, const float* prototypes,
                         const Placement& placement) {
  const ToSource to_source = way_to_source(decoding.space, placement);
  Detections result{.width = placement.source.width,
                    .height = placement.source.height,
                    .truncated = kept.truncated};
  result.items.reserve(kept.items.size());
  for (const Candidate& candidate : kept.items) {
    const Level& level = decoding.levels[candidate.level];
    Detection& detection = result.items.emplace_back();
    detection.class_id = candidate.class_id;
    detection.score = candidate.score;
    const Outline box = to_source.box(level, candidate.outline);
    detection.box = {box.x1, box.y1, box.x2, box.y2};
    if (level.angles.exists()) detection.rotated = rotated_in_source(to_source, candidate.outline);
    for (int k = 0; k < level.keypoint_coding.count; ++k, extras = extras.subspan(3)) {
      const Keypoint point{to_source.x(extras[0]), to_source.y(extras[1]), extras[2]};
      const bool usable = std::isfinite(point.x + point.y + point.score);
      detection.keypoints.push_back(usable ? point : Keypoint{.score = 0});
    }
    if (level.mask_channels == 0) continue;
    const std::span<const float> own = extras.first(level.mask_channels);
    extras = extras.subspan(level.mask_channels);
    if (decoding.roi_maps.kind == RoiMaps::kNone) {
      detection.mask = make_mask(decoding.prototypes, prototypes, own, box, placement);
    } else {
      add_roi_maps(detection, decoding.roi_maps, own, candidate.outline, to_source, placement);
    }
  }
  return result;
}

}  // namespace besra
