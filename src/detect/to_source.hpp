#pragma once

// The way back from the network's input to the image, for the host and for GPU kernels alike.

#include "detect/overlap.hpp"

namespace besra {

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
