#pragma once

#include "image/raster/raster.hpp"

namespace besra {

/// Black and white for samples of more than 8 bits: as the file states them, else a customary range
/// that the picture fills, else the picture's own ends. docs/images.md has the rule.
Levels range_of_deep_samples(const Raster& raster);

}  // namespace besra
