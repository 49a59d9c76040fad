#pragma once

#include <csetjmp>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "besra/image.hpp"
#include "besra/options.hpp"

namespace besra {

using FileBytes = std::span<const std::uint8_t>;

/// The pixels as the file stores them.
struct StoredImage {
  Image image;
  int orientation = 1;  ///< As in EXIF and TIFF: 1 is upright.
};

/// Whether a file that starts so is known to be no video.
bool has_still_signature(std::string_view start);

StoredImage decode_jpeg(FileBytes file);
StoredImage decode_png(FileBytes file);
StoredImage decode_webp(FileBytes file);
StoredImage decode_bmp(FileBytes file);
StoredImage decode_tiff(FileBytes file);

/// The size of a JPEG file that any decoder reads as decode_jpeg() does: upright, in one scan, grey
/// or YCbCr, within the limits, and not cut short. Nothing for any other file.
std::optional<Size> plain_jpeg_size(FileBytes file);

std::vector<std::uint8_t> encode_jpeg(const Image& image);
std::vector<std::uint8_t> encode_png(const Image& image);

/// The orientation in an EXIF block, with or without its "Exif" header; 1 if it holds none.
int exif_orientation(FileBytes exif);
Image upright(StoredImage stored);

inline std::uint8_t* row_of(Image& image, std::size_t y) {
  return image.pixels().data() + 3 * y * image.width();
}

/// Runs calls into a C library whose error handler jumps to `exit`, and returns whether they ended
/// normally. The jump skips destructors, so `calls` must make no objects that have one.
template <class Calls>
bool completes(std::jmp_buf& exit, const Calls& calls) {
  if (setjmp(exit) != 0) return false;
  calls();
  return true;
}

}  // namespace besra
