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
/// Squares of random levels with a little noise, and black and white in the last row.
Samples patchwork(int width, int height, int channels);
/// How a camera stores `upright`. EXIF says which side the first row and the first column are.
Samples stored_as(const Samples& upright, int orientation);
/// The RGB picture that `samples` stands for, over white.
Image picture_of(const Samples& samples);
/// The first three of four channels.
Image colors_of(Samples samples);
/// The greatest difference between two samples, or 256 if the sizes differ.
int difference(const Image& a, const Image& b);

Image decoded(const std::string& file, const ImageOptions& options = {});
std::vector<Image> pages_of(const std::string& file);
/// Red, green and blue.
std::array<int, 3> pixel_at(const Image& image, int x, int y);

bool has_module(const std::string& name);

/// Collects what is logged while it lives.
struct Warnings {
  Warnings();
  Warnings(const Warnings&) = delete;
  Warnings& operator=(const Warnings&) = delete;
  ~Warnings();

  std::vector<std::string> lines;
};

enum class JpegKind { kBaseline, kProgressive, kCmyk, kYcck, kScanPerColor, kArithmetic };
enum class PngKind { kPlain, kInterlaced, k16Bit, kPalette };
enum class TiffKind { kPlain, kBigEndianLzw, kBigTiff, k16Bit };

std::string jpeg_file(const Samples& samples, JpegKind kind = {}, int orientation = 0);
std::string png_file(const Samples& samples, PngKind kind = {}, int orientation = 0);
std::string webp_file(const Samples& samples, int orientation = 0);
std::string tiff_file(const Samples& samples, TiffKind kind = {}, int orientation = 0);
std::string bmp_file(const Samples& samples, bool top_down = false);

std::string big_endian(std::uint32_t number, int bytes = 4);
std::string png_chunk(const std::string& type, const std::string& data);
/// With `chunks` before the pixels.
std::string with_png_chunks(std::string png, const std::string& chunks);
/// 16-bit grey.
std::string deep_png_file(int width, const std::vector<int>& samples);

}  // namespace besra::test

#define BESRA_SKIP_WITHOUT_MODULE(name) \
  if (!::besra::test::has_module(name)) GTEST_SKIP() << "this build has no module " << (name)
