#pragma once

#include <cstdint>

#include "besra/image.hpp"
#include "image/raster/size_limit.hpp"

namespace besra {

int plane_count(PixelFormat format);

/// What one plane holds, without padding.
struct PlaneExtent {
  int row_bytes = 0;
  int rows = 0;
};

PlaneExtent plane_extent(const ImageView& view, int plane);

/// For a resolved() view.
inline const std::uint8_t* plane_row(const ImageView& view, int plane, int row) {
  return view.planes[plane].data + row * view.planes[plane].pitch;
}

}  // namespace besra
