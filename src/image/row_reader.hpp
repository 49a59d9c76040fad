#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "image/row_kernels.hpp"

namespace besra {

/// Picks pixels out of an image's rows, in any pixel format, as RGB, BGR or grey levels.
class RowReader {
 public:
  /// `image` is resolved(). Memory from an earlier image is reused.
  void reset(const ImageView& image, int channels, ColorOrder order, const RowKernels& kernels);

  /// Makes `y` the row that pick() reads.
  void seek(int y);
  /// Writes the pixels at `columns`, which must not descend, to a scratch row.
  void pick(std::span<const std::int32_t> columns, std::uint8_t* out) const;
  /// Writes the whole row to a scratch row, in three channels.
  void copy(std::uint8_t* out) const;

 private:
  template <class Column>
  void gather(int count, const Column& column, std::uint8_t* out) const;
  void seek_color(int y);

  ImageView image_;
  const RowKernels* kernels_ = nullptr;
  YuvMatrix matrix_{};
  int channels_ = 3;
  bool converts_ = false;  ///< The image's own rows hold no red, green and blue bytes.
  bool reverses_ = false;  ///< The three bytes are wanted in the opposite order.

  const std::uint8_t* row_ = nullptr;  ///< The first byte of interest in the first pixel.
  int step_ = 0;                       ///< Bytes from one pixel to the next.
  std::vector<std::uint32_t> converted_;
  std::vector<std::uint8_t> rgb_;
  std::vector<std::uint8_t> gray_;
};

}  // namespace besra
