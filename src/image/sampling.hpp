#pragma once

#include <cstdint>
#include <vector>

#include "besra/image.hpp"
#include "image/levels.hpp"

namespace besra {

YuvMatrix yuv_matrix(ColorSpace space);

ResizedAxis resized_axis(Interpolation interpolation, int source, int resized);

/// The PositionTaps of a whole axis.
struct Taps {
  int count = 0;  ///< For each resized position.
  std::vector<std::int32_t> first;
  std::vector<std::int32_t> weights;  ///< Tap t of position i is at i * count + t.
};

/// Reuses the memory of `taps`.
void make_taps(Interpolation interpolation, int source, int resized, Taps& taps);

}  // namespace besra
