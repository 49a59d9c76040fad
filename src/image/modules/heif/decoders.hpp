#pragma once

#include "image/raster/pages.hpp"

namespace besra {

/// The primary picture first, and then the other top-level ones.
std::unique_ptr<Pages> open_with_libheif(FileBytes file);
/// The frames of an AVIF sequence, or else the primary picture.
std::unique_ptr<Pages> open_with_libavif(FileBytes file);

}  // namespace besra
