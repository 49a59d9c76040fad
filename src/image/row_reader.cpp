#include "image/row_reader.hpp"

#include <bit>
#include <cstring>

#include "image/pixel_format.hpp"

namespace besra {
namespace {

static_assert(std::endian::native == std::endian::little);

/// Moves each pixel as a whole word, whose fourth byte the next pixel overwrites.
template <int kStep, bool kReverse, class Column>
void move_words(const std::uint8_t* row, int count, Column column, std::uint8_t* out) {
#pragma GCC unroll 8
  for (std::ptrdiff_t i = 0; i < count; ++i) {
    std::uint32_t word = 0;
    std::memcpy(&word, row + kStep * std::ptrdiff_t{column(i)}, 4);
    if (kReverse) word = __builtin_bswap32(word) >> 8;
    std::memcpy(out + 3 * i, &word, 4);
  }
}

bool is_gray(PixelFormat format) {
  return format == PixelFormat::kGray || format == PixelFormat::kGrayAlpha;
}

}  // namespace

void RowReader::reset(const ImageView& image, int channels, ColorOrder order,
                      const RowKernels& kernels) {
  using enum PixelFormat;
  const bool blue_first = image.format == kBgr || image.format == kBgra;
  image_ = image;
  kernels_ = &kernels;
  matrix_ = yuv_matrix(image.color_space);
  channels_ = channels;
  converts_ = !blue_first && image.format != kRgb && image.format != kRgba && image.format != kArgb;
  reverses_ = blue_first != (channels == 3 && order == ColorOrder::kBgr);
  if (converts_) converted_.resize(image.width + kRowSlack);
  if (channels == 1) {
    rgb_.resize(3 * (image.width + kRowSlack));
    gray_.resize(image.width + kRowSlack);
  }
}

template <class Column>
void RowReader::gather(int count, const Column& column, std::uint8_t* out) const {
  // A word at the last pixel may end outside the row, so that pixel moves a byte at a time.
  int words = count;
  while (words > 0 && column(words - 1) == image_.width - 1) --words;
  if (step_ == 3) {
    (reverses_ ? move_words<3, true, Column> : move_words<3, false, Column>)(row_, words, column,
                                                                             out);
  } else {
    (reverses_ ? move_words<4, true, Column> : move_words<4, false, Column>)(row_, words, column,
                                                                             out);
  }
  const std::uint8_t* last = row_ + step_ * (image_.width - 1);
  for (int i = words; i < count; ++i) {
    for (int c = 0; c < 3; ++c) out[3 * i + c] = last[reverses_ ? 2 - c : c];
  }
}

void RowReader::seek_color(int y) {
  if (converts_) {
    kernels_->to_rgbx(image_, matrix_, y, converted_.data());
    row_ = reinterpret_cast<const std::uint8_t*>(converted_.data());
  } else {
    row_ = plane_row(image_, 0, y) + (image_.format == PixelFormat::kArgb ? 1 : 0);
  }
  step_ = image_.format == PixelFormat::kRgb || image_.format == PixelFormat::kBgr ? 3 : 4;
}

void RowReader::seek(int y) {
  if (channels_ == 3) return seek_color(y);
  if (is_gray(image_.format)) {
    row_ = plane_row(image_, 0, y);
    step_ = image_.format == PixelFormat::kGray ? 1 : 2;
    return;
  }
  seek_color(y);
  copy(rgb_.data());
  kernels_->to_gray(rgb_.data(), image_.width, gray_.data());
  row_ = gray_.data();
  step_ = 1;
}

void RowReader::pick(std::span<const std::int32_t> columns, std::uint8_t* out) const {
  const int count = static_cast<int>(columns.size());
  if (channels_ == 3) return gather(count, [at = columns.data()](auto i) { return at[i]; }, out);
  const std::uint8_t* row = row_;
  const int step = step_;
  for (int i = 0; i < count; ++i) out[i] = row[step * columns[i]];
}

void RowReader::copy(std::uint8_t* out) const {
  if (step_ == 3 && !reverses_) {
    std::memcpy(out, row_, std::size_t{3} * image_.width);
  } else {
    gather(image_.width, [](auto i) { return i; }, out);
  }
}

}  // namespace besra
