#pragma once

#include <vector>

#include "image/raster/pages.hpp"

namespace besra {

/// The JPEG streams in a file, by its multi-picture index (CIPA DC-007): itself, and any further
/// views. Previews, gain maps and depth maps are left out.
std::vector<FileBytes> jpeg_pictures(FileBytes file);

}  // namespace besra
