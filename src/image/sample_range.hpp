#pragma once

#include <algorithm>
#include <span>

#include "image/raster/raster.hpp"

namespace besra {

/// Whether all the colours of `pixel` are the file's mark for no data.
inline bool has_no_data(const Raster& raster, std::span<const double> pixel) {
  return raster.no_data && std::ranges::count(pixel, *raster.no_data) == std::ssize(pixel);
}

/// Black and white for samples of more than 8 bits: as the file states them, else a customary range
/// that the picture fills, else the picture's own ends. docs/images.md has the rule.
Levels range_of_deep_samples(const Raster& raster);

}  // namespace besra
