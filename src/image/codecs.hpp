#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "besra/image.hpp"
#include "besra/options.hpp"
#include "image/formats.hpp"
#include "image/raster/pages.hpp"

namespace besra {

/// The pixels as the file stores them.
struct StoredImage {
  Image image;
  int orientation = 1;  ///< As in EXIF and TIFF: 1 is upright.
};

Raster decode_bmp(FileBytes file);
Raster decode_pfm(FileBytes file);
/// With `as_rgba`, every colour type becomes four channels.
Raster decode_png(FileBytes file, bool as_rgba = false);
/// The picture of the directory that starts at byte `offset`, be it a page or not.
Raster decode_tiff_directory(FileBytes file, std::uint64_t offset);

std::unique_ptr<Pages> open_jpeg(FileBytes file);
std::unique_ptr<Pages> open_png(FileBytes file);
std::unique_ptr<Pages> open_webp(FileBytes file);
std::unique_ptr<Pages> open_tiff(FileBytes file);

/// The size of a JPEG file that any decoder reads as open_jpeg() does: one upright picture in one
/// scan, grey or YCbCr, with no colour profile that counts, within the limits, and not cut short.
/// Nothing for any other file.
std::optional<Size> plain_jpeg_size(FileBytes file);

std::vector<std::uint8_t> encode_jpeg(const Image& image);
std::vector<std::uint8_t> encode_png(const Image& image);

/// The orientation in an EXIF block, with or without its "Exif" header; 1 if it holds none.
int exif_orientation(FileBytes exif);
Image upright(StoredImage stored);

inline std::uint8_t* row_of(Image& image, std::size_t y) {
  return image.pixels().data() + 3 * y * image.width();
}

}  // namespace besra
