#include "detect/mask.hpp"
#include "detect/stages.hpp"

namespace besra {
namespace {

/// From decoded coordinates to pixels of the source.
class ToSource {
 public:
  ToSource(Decoding::Space space, const Placement& placement)
      : width_(static_cast<float>(placement.source.width)),
        height_(static_cast<float>(placement.source.height)) {
    if (space == Decoding::Space::kInputPixels) {
      left_ = static_cast<float>(placement.left);
      top_ = static_cast<float>(placement.top);
      factor_x_ = 1 / placement.scale_x;
      factor_y_ = 1 / placement.scale_y;
    } else if (space == Decoding::Space::kSourceFractions) {
      factor_x_ = width_;
      factor_y_ = height_;
    }
  }

  float x(float decoded) const { return (decoded - left_) * factor_x_; }
  float y(float decoded) const { return (decoded - top_) * factor_y_; }
  Box whole_image() const { return {0, 0, width_, height_}; }

  Box clipped(const Outline& upright) const {
    const float x1 = std::clamp(x(upright.x1), 0.0F, width_);
    const float y1 = std::clamp(y(upright.y1), 0.0F, height_);
    return {x1, y1, std::clamp(x(upright.x2), x1, width_), std::clamp(y(upright.y2), y1, height_)};
  }

  /// Unequal factors shear a turned box. Its two axes keep their lengths, and the longer one its
  /// direction.
  RotatedBox rotated(const Outline& box) const {
    const float c = std::cos(box.angle);
    const float s = std::sin(box.angle);
    RotatedBox result{x((box.x1 + box.x2) / 2), y((box.y1 + box.y2) / 2),
                      positive(box.x2 - box.x1) * std::hypot(c * factor_x_, s * factor_y_),
                      positive(box.y2 - box.y1) * std::hypot(s * factor_x_, c * factor_y_),
                      box.angle};
    if (factor_x_ != factor_y_) {
      result.angle = result.width >= result.height ? std::atan2(s * factor_y_, c * factor_x_)
                                                   : std::atan2(s * factor_x_, c * factor_y_);
    }
    return result;
  }

 private:
  float width_;
  float height_;
  float left_ = 0;
  float top_ = 0;
  float factor_x_ = 1;
  float factor_y_ = 1;
};

}  // namespace

Detections to_detections(const Decoding& decoding, const Candidates& kept,
                         std::span<const float> extras, const float* prototypes,
                         const Placement& placement) {
  const ToSource to_source(decoding.space, placement);
  Detections result{.width = placement.source.width,
                    .height = placement.source.height,
                    .truncated = kept.truncated};
  result.items.reserve(kept.items.size());
  for (const Candidate& candidate : kept.items) {
    const Level& level = decoding.levels[candidate.level];
    Detection& detection = result.items.emplace_back();
    detection.class_id = candidate.class_id;
    detection.score = candidate.score;
    detection.box = level.boxes.exists() ? to_source.clipped(bounds_of(candidate.outline))
                                         : to_source.whole_image();
    if (level.angles.exists()) detection.rotated = to_source.rotated(candidate.outline);
    for (int k = 0; k < level.keypoint_coding.count; ++k, extras = extras.subspan(3)) {
      const Keypoint point{to_source.x(extras[0]), to_source.y(extras[1]), extras[2]};
      const bool usable = std::isfinite(point.x + point.y + point.score);
      detection.keypoints.push_back(usable ? point : Keypoint{.score = 0});
    }
    if (level.mask_channels > 0) {
      detection.mask = make_mask(decoding.prototypes, prototypes, extras.first(level.mask_channels),
                                 candidate.outline, placement);
      extras = extras.subspan(level.mask_channels);
    }
  }
  return result;
}

}  // namespace besra
