#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "besra/api.hpp"
#include "besra/options.hpp"

namespace besra {

/// Eight bits a sample, named in the order of the bytes in memory. Alpha is ignored, since
/// in a frame it is often padding.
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

struct ImageOptions {
  /// Unless set, deep samples go by the range that the file states, else by the picture's own.
  std::optional<Levels> levels{};
};

/// The pictures of one file in turn: the pages of a document, or the frames of an animation.
/// Each is as a viewer shows it: upright, and over white where it is transparent.
class BESRA_API ImageReader {
 public:
  explicit ImageReader(const std::filesystem::path& path, const ImageOptions& options = {});
  /// `bytes` must outlive the reader.
  explicit ImageReader(std::span<const std::byte> bytes, const ImageOptions& options = {});
  ImageReader(ImageReader&&) noexcept;
  ImageReader& operator=(ImageReader&&) noexcept;
  ~ImageReader();

  /// At least 1. Thumbnails, previews and depth maps do not count.
  int page_count() const;
  /// Whether the pages are several frames in time.
  bool is_animation() const;
  /// Nothing after the last page. A damaged page throws, and the next call goes on after it;
  /// an animation ends there.
  std::optional<Image> next();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Decodes a file of one of the formats in docs/images.md, told apart by content. Of several pages
/// it gives the first, and logs a warning.
BESRA_API Image decode_image(std::span<const std::byte> bytes);
BESRA_API Image decode_image(std::span<const std::byte> bytes, const ImageOptions& options);
BESRA_API Image read_image(const std::filesystem::path& path);
BESRA_API Image read_image(const std::filesystem::path& path, const ImageOptions& options);
/// Writes JPEG or PNG, by the path's extension. The file appears whole or not at all.
BESRA_API void write_image(const std::filesystem::path& path, const Image& image);

}  // namespace besra
