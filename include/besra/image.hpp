#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "besra/api.hpp"

namespace besra {

/// Eight bits a sample, named in the order of the bytes in memory. Alpha is ignored.
enum class PixelFormat {
  kRgb,
  kBgr,
  kRgba,
  kBgra,
  kArgb,  ///< Also XRGB.
  kGray,
  kGrayAlpha,
  kNv12,  ///< Planes: Y; UV at half the width and height, rounded up.
  kNv21,  ///< Planes: Y; VU at half the width and height, rounded up.
  kI420,  ///< Planes: Y; U and V at half the width and height, rounded up.
  kNv16,  ///< Planes: Y; UV at half the width, rounded up.
  kYuyv,
  kAyuv,
};

/// How the YUV formats become RGB.
enum class ColorSpace { kBt601Narrow, kBt601Full, kBt709Narrow, kBt709Full };

/// Pixels that someone else owns.
struct ImageView {
  struct Plane {
    const std::uint8_t* data = nullptr;
    /// Bytes from one row to the next: negative for bottom-up rows, 0 for rows without padding.
    std::ptrdiff_t pitch = 0;
  };

  PixelFormat format = PixelFormat::kRgb;
  int width = 0;
  int height = 0;
  /// A later plane without data follows the one before it directly.
  std::array<Plane, 3> planes{};
  ColorSpace color_space = ColorSpace::kBt601Narrow;
  /// The planes are in the memory of the GPU that the detector runs on.
  bool on_device = false;
};

/// An upright RGB picture, with no padding between its rows.
class BESRA_API Image {
 public:
  Image() = default;
  /// A black picture.
  Image(int width, int height);
  /// A copy of `view`, converted to RGB.
  explicit Image(const ImageView& view);

  int width() const { return width_; }
  int height() const { return height_; }
  std::span<std::uint8_t> pixels() { return pixels_; }
  std::span<const std::uint8_t> pixels() const { return pixels_; }

  operator ImageView() const& {
    return {.width = width_, .height = height_, .planes = {{{pixels_.data()}}}};
  }
  /// The view would outlive the pixels: give the image a name first.
  operator ImageView() const&& = delete;

 private:
  int width_ = 0;
  int height_ = 0;
  std::vector<std::uint8_t> pixels_;
};

/// Decodes JPEG, PNG, WebP, BMP or TIFF, told apart by content, and turns it upright.
BESRA_API Image decode_image(std::span<const std::byte> bytes);
BESRA_API Image read_image(const std::filesystem::path& path);
/// Writes JPEG or PNG, by the path's extension. The file appears whole or not at all.
BESRA_API void write_image(const std::filesystem::path& path, const Image& image);

}  // namespace besra
