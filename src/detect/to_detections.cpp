#include <bit>

#include "detect/mask.hpp"
#include "detect/stages.hpp"

namespace besra {
namespace {

void add_roi_maps(Detection& detection, const RoiMaps& maps, std::span<const float> values,
                  const Outline& box, const ToSource& way, const Placement& placement) {
  if (maps.kind == RoiMaps::kHeatMaps) {
    detection.keypoints = find_peaks(maps, values, box);
    for (Keypoint& point : detection.keypoints) point = {way.x(point.x), way.y(point.y)};
    return;
  }
  const Outline input = PixelRect{0, 0, placement.input.width, placement.input.height}.outline();
  detection.mask =
      paste_mask(maps, values, way.unclipped(maps.kind == RoiMaps::kInputMask ? input : box),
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

std::pair<InputAxis, InputAxis> input_axes(const Placement& placement) {
  return {{placement.source.width, placement.input.width, placement.left, placement.scale_x},
          {placement.source.height, placement.input.height, placement.top, placement.scale_y}};
}

ResultParts parts_of(const Decoding& decoding) {
  if (decoding.levels.empty()) return {};
  const Level& level = decoding.levels.front();
  const RoiMaps& maps = decoding.roi_maps;
  const bool has_heat_maps = maps.kind == RoiMaps::kHeatMaps;
  return {has_heat_maps ? level.mask_channels / (maps.rows * maps.columns)
                        : level.keypoint_coding.count,
          level.mask_channels > 0 && !has_heat_maps, level.angles.exists()};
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
    if (level.angles.exists())
      detection.rotated = std::bit_cast<RotatedBox>(to_source.rotated(candidate.outline));
    for (int k = 0; k < level.keypoint_coding.count; ++k, extras = extras.subspan(3)) {
      std::array<float, 3> point{};
      to_source.keypoint(extras.data(), point.data());
      detection.keypoints.push_back({point[0], point[1], point[2]});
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
