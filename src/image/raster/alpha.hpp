#pragma once

#include "image/raster/raster.hpp"

namespace besra {

/// GDAL, tifffile and OpenCV store any fourth band as alpha, such as near infrared. If the alpha of
/// `raster` looks measured, this makes it a band that is left out.
void drop_measured_alpha(Raster& raster);

/// The alpha that hides all. Some programs give deep samples an alpha of 8 bits, or one that ends
/// at `white` as the colours do.
double opaque_alpha(const Raster& raster, double white);

}  // namespace besra
