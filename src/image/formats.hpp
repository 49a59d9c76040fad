#pragma once

// Which files are pictures, and which decoder reads each.

#include <filesystem>
#include <string>
#include <string_view>

#include "image/raster/pages.hpp"

namespace besra {

/// For messages, as in "this is not a ... image".
constexpr std::string_view kPictureFormats =
    "JPEG, PNG, WebP, BMP, TIFF, GIF, HEIC, AVIF, JPEG XL, JPEG 2000 or PNM";

/// In lower case.
constexpr std::string_view kPictureExtensions[] = {
    ".apng", ".avif", ".avifs", ".bmp", ".btf", ".dib",  ".gif", ".heic", ".heif", ".hif", ".j2c",
    ".j2k",  ".jfif", ".jp2",   ".jpc", ".jpe", ".jpeg", ".jpf", ".jpg",  ".jpx",  ".jxl", ".mpo",
    ".pam",  ".pbm",  ".pfm",   ".pgm", ".png", ".pnm",  ".ppm", ".tif",  ".tiff", ".webp"};

/// As much of a file as the next two need. Empty if it cannot be read.
std::string start_of(const std::filesystem::path& path);

/// Whether a file that starts so is in a format that Besra decodes.
bool has_picture_signature(std::string_view start);
/// Whether a file that starts so is known to be no video. A GIF or an AVIF sequence may be one.
bool has_still_signature(std::string_view start);
/// Whether this is a GIF or an AVIF of several frames, which can be read as a video, with times.
bool is_playable_animation(const std::filesystem::path& path);

struct PictureFormat {
  std::string_view name;
  OpenPages open;
};

/// Throws if Besra does not decode the file, and says what it is if that is known.
PictureFormat picture_format(FileBytes file);

}  // namespace besra
