#pragma once

#include "image/raster/pages.hpp"

namespace besra {

/// A run-length coded BMP as a plain one of 8 bits, which the decoder reads. Empty for other files.
std::vector<std::uint8_t> expand_bmp_runs(FileBytes file);

}  // namespace besra
