#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "besra/image.hpp"

// Image files of the kinds that Besra reads but does not write. An orientation of 0 writes none.
namespace besra::test {

/// Interleaved 8-bit samples: grey, grey and alpha, RGB or RGBA.
struct Samples {
  int width = 0, height = 0, channels = 3;
  std::vector<std::uint8_t> values{};
};

/// A smooth picture in which no two corners or channels are alike.
Samples gradient(int width, int height, int channels = 3);
/// How a camera stores `upright`. EXIF says which side the first row and the first column are.
Samples stored_as(const Samples& upright, int orientation);
/// The RGB picture that `samples` stands for.
Image picture_of(const Samples& samples);
/// The greatest difference between two samples, or 256 if the sizes differ.
int difference(const Image& a, const Image& b);

enum class JpegKind { kBaseline, kProgressive, kCmyk, kYcck };
enum class PngKind { kPlain, kInterlaced, k16Bit, kPalette };
enum class TiffKind { kPlain, kBigEndianLzw, kBigTiff, k16Bit };

std::string jpeg_file(const Samples& samples, JpegKind kind = {}, int orientation = 0);
std::string png_file(const Samples& samples, PngKind kind = {}, int orientation = 0);
std::string webp_file(const Samples& samples, int orientation = 0);
std::string tiff_file(const Samples& samples, TiffKind kind = {}, int orientation = 0);
std::string bmp_file(const Samples& samples, bool top_down = false);

}  // namespace besra::test
