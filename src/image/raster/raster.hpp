#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "besra/image.hpp"
#include "besra/tensor.hpp"
#include "image/raster/size_limit.hpp"

namespace besra {

/// Each is its count of channels.
enum class Colors { kGray = 1, kRgb = 3, kCmyk = 4 };
/// Alpha is the channel after the colours.
enum class Alpha { kNone, kStraight, kPremultiplied };

/// Primaries and a transfer curve, by their numbers in ITU-T H.273. 2 is "unspecified".
struct ColorCoding {
  static constexpr int kBt2020 = 9, kDciP3 = 11, kDisplayP3 = 12;
  static constexpr int kLinear = 8, kPq = 16, kHlg = 18;

  bool is_hdr() const { return transfer == kPq || transfer == kHlg; }

  int primaries = 2;
  int transfer = 2;
};

/// A picture's samples as its file stores them, and what the file says of how to show them.
struct Raster {
  /// Zeroed samples. Throws if the size is past the limits.
  Raster(std::int64_t width, std::int64_t height, DType dtype, Colors colors,
         Alpha alpha = Alpha::kNone);
  Raster(Tensor samples, Colors colors, Alpha alpha = Alpha::kNone)
      : samples(std::move(samples)), colors(colors), alpha(alpha) {}

  int height() const { return static_cast<int>(samples.shape()[0]); }
  int width() const { return static_cast<int>(samples.shape()[1]); }
  int channels() const { return static_cast<int>(samples.shape()[2]); }
  int color_count() const { return static_cast<int>(colors); }
  std::size_t row_bytes() const { return size_of(samples.dtype()) * width() * channels(); }

  template <class T>
  T* row(std::size_t y) const {
    return reinterpret_cast<T*>(static_cast<std::byte*>(samples.data()) + y * row_bytes());
  }
  /// `values` has room for every channel of a row.
  void read_row(int y, std::span<double> values) const;
  /// The colours, and then any alpha.
  using Pixel = std::array<double, 5>;
  /// `index` counts along the rows.
  Pixel pixel(std::int64_t index) const;

  /// Says that whole samples, and their alpha, have this range. All of the type states nothing,
  /// since programs write that whatever the samples are.
  void set_full_scale(Levels range);
  /// The same, for the range of that many bits.
  void set_bits(int bits);
  /// Takes the least and greatest sample that tags give, unless they are empty or only the
  /// defaults.
  void set_tagged_range(Levels range);
  /// Rounds `value` as the samples are. NaN means none.
  void set_no_data(double value);

  Tensor samples;  ///< Rows, columns and channels. Channels past the colours and alpha are padding.
  Colors colors;
  Alpha alpha;
  bool inverted = false;  ///< The lowest sample is white, or full ink.
  int orientation = 1;    ///< As in EXIF and TIFF: 1 is upright.
  std::optional<Levels> stated;
  std::optional<double> opaque;       ///< The alpha that hides all, if the file says.
  std::optional<double> no_data;      ///< Marks a pixel without a measurement, as NaN does.
  std::vector<std::uint8_t> profile;  ///< ICC.
  ColorCoding coding;
  int bands_left_out = 0;
  /// If set, it owns the samples, and may become the result without a copy.
  std::shared_ptr<Image> image;
};

Levels range_of_bits(int bits, bool is_signed = false);
/// For floats, 0 to 1.
Levels range_of_type(DType dtype);
/// Among `count` channels from `first` on.
double largest_sample(const Raster& raster, int first, int count);

}  // namespace besra
