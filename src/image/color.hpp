#pragma once

// Models are trained on photos whose colour profiles were ignored, so a space near sRGB, such as
// Display P3 or Adobe RGB, is left as it is. One that would look wrong is converted.

#include <functional>
#include <span>

#include "image/raster/pages.hpp"

namespace besra {

/// Converts a row of colours, each from 0 to 65535, to 8-bit sRGB.
using ToSrgb = std::function<void(std::span<const std::uint16_t> colors, std::uint8_t* rgb)>;

/// Whether an ICC profile is sound, fits that many channels, and is far from sRGB.
bool profile_counts(FileBytes profile, int channels);

/// Empty where the samples are taken as sRGB.
ToSrgb conversion_to_srgb(const Raster& raster);
/// The same by the raster's ColorCoding alone. High dynamic range is tone-mapped.
ToSrgb conversion_by_coding(const Raster& raster);

}  // namespace besra
