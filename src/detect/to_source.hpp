#pragma once

// The way back from the network's input to the image, for the host and for GPU kernels alike.

#include "detect/overlap.hpp"

namespace besra {

/// As Rect.
struct PixelRect {
  int left = 0, top = 0, width = 0, height = 0;

  BESRA_ANYWHERE int right() const { return left + width; }
  BESRA_ANYWHERE int bottom() const { return top + height; }
  BESRA_ANYWHERE Outline outline() const {
    return {static_cast<float>(left), static_cast<float>(top), static_cast<float>(right()),
            static_cast<float>(bottom())};
  }
};

/// As RotatedBox.
struct TurnedBox {
  float cx = 0, cy = 0, width = 0, height = 0, angle = 0;

  BESRA_ANYWHERE Outline outline() const {
    return {cx - width / 2, cy - height / 2, cx + width / 2, cy + height / 2, angle};
  }
};

/// One axis of a Placement.
struct InputAxis {
  int source;
  int length;
  int offset;
  float scale;
};

/// From decoded coordinates to pixels of the source.
struct ToSource {
  float width = 0;
  float height = 0;
  float left = 0;
  float top = 0;
  float factor_x = 1;
  float factor_y = 1;

  BESRA_ANYWHERE float x(float decoded) const { return (decoded - left) * factor_x; }
  BESRA_ANYWHERE float y(float decoded) const { return (decoded - top) * factor_y; }

  BESRA_ANYWHERE Outline unclipped(const Outline& decoded) const {
    return {x(decoded.x1), y(decoded.y1), x(decoded.x2), y(decoded.y2)};
  }

  /// Unequal factors shear a turned box. Its two axes keep their lengths, and the longer one its
  /// direction.
  BESRA_ANYWHERE TurnedBox rotated(const Outline& box) const {
    const float c = cosf(box.angle);
    const float s = sinf(box.angle);
    TurnedBox result{x((box.x1 + box.x2) / 2), y((box.y1 + box.y2) / 2),
                     positive(box.x2 - box.x1) * hypotf(c * factor_x, s * factor_y),
                     positive(box.y2 - box.y1) * hypotf(s * factor_x, c * factor_y), box.angle};
    if (factor_x != factor_y) {
      const bool is_wide = result.width >= result.height;
      result.angle =
          atan2f(s * (is_wide ? factor_y : factor_x), c * (is_wide ? factor_x : factor_y));
    }
    return result;
  }

  /// Both are x, y and score. A point that is not finite becomes zeros.
  BESRA_ANYWHERE void keypoint(const float* decoded, float* point) const {
    const float mapped[3] = {x(decoded[0]), y(decoded[1]), decoded[2]};
    const bool is_usable = (mapped[0] + mapped[1] + mapped[2]) * 0 == 0;
    for (int i = 0; i < 3; ++i) point[i] = is_usable ? mapped[i] : 0;
  }

  /// The upright box around a candidate of `level`, clipped to the image.
  BESRA_ANYWHERE Outline box(const Level& level, const Outline& decoded) const {
    if (!level.boxes.exists()) return {0, 0, width, height};
    const Outline upright = bounds_of(decoded);
    const float x1 = fminf(positive(x(upright.x1)), width);
    const float y1 = fminf(positive(y(upright.y1)), height);
    return {x1, y1, fminf(fmaxf(x(upright.x2), x1), width),
            fminf(fmaxf(y(upright.y2), y1), height)};
  }
};

}  // namespace besra
