#pragma once

#include "image/raster/raster.hpp"

namespace besra {

/// 8-bit RGB that render() can hand on without a copy.
Raster make_rgb_raster(std::int64_t width, std::int64_t height);

/// Throws kInvalidArgument unless they are finite and rise.
void check_levels(Levels levels);

/// The picture that a viewer shows: scaled to 8 bits, in sRGB, over white, and upright.
Image render(Raster raster, const ImageOptions& options);

}  // namespace besra
