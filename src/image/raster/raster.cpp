#include "image/raster/raster.hpp"

#include <algorithm>
#include <cmath>

#include "core/convert.hpp"
#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/tensor.hpp"

namespace besra {

void check_image_size(std::int64_t width, std::int64_t height) {
  require(width > 0 && height > 0, "the image is {}x{}, so it has no pixels", width, height);
  require(std::max(width, height) <= limits::kImageSide && width * height <= limits::kImagePixels,
          ErrorCode::kLimitExceeded,
          "the image is {}x{}, past the limit of {} pixels in all and {} a side", width, height,
          limits::kImagePixels, limits::kImageSide);
}

Raster::Raster(std::int64_t width, std::int64_t height, DType dtype, Colors colors, Alpha alpha)
    : colors(colors), alpha(alpha) {
  check_image_size(width, height);
  samples = Tensor(dtype, {height, width, color_count() + (alpha == Alpha::kNone ? 0 : 1)});
}

void Raster::read_row(int y, std::span<double> values) const {
  convert_elements(samples.dtype(), row<std::byte>(y), DType::kF64, values.data(),
                   std::ssize(values));
}

Raster::Pixel Raster::pixel(std::int64_t index) const {
  Pixel values{};
  const DType dtype = samples.dtype();
  convert_elements(dtype, row<std::byte>(0) + index * channels() * size_of(dtype), DType::kF64,
                   values.data(), color_count() + (alpha == Alpha::kNone ? 0 : 1));
  return values;
}

void Raster::set_full_scale(Levels range) {
  if (range.high >= range_of_type(samples.dtype()).high) return;
  stated = range;
  opaque = std::max(range.high, 1.0);
}

void Raster::set_bits(int bits) {
  set_full_scale(range_of_bits(bits, range_of_type(samples.dtype()).low < 0));
}

void Raster::set_tagged_range(Levels range) {
  constexpr double kFloatEnd = 1e38;
  const double end = is_float(samples.dtype()) ? kFloatEnd : range_of_type(samples.dtype()).high;
  if (range.low > -kFloatEnd && range.low < range.high && range.high < end) stated = range;
}

void Raster::set_no_data(double value) {
  if (std::isnan(value)) return;
  if (is_float(samples.dtype())) {
    alignas(double) std::byte sample[sizeof(double)] = {};
    convert_elements(DType::kF64, &value, samples.dtype(), sample, 1);
    convert_elements(samples.dtype(), sample, DType::kF64, &value, 1);
  }
  no_data = value;
}

Levels range_of_bits(int bits, bool is_signed) {
  const double count = std::ldexp(1, bits);
  return is_signed ? Levels{-count / 2, count / 2 - 1} : Levels{0, count - 1};
}

Levels range_of_type(DType dtype) {
  if (is_float(dtype)) return {0, 1};
  return range_of_bits(8 * static_cast<int>(size_of(dtype)), name_of(dtype).starts_with('i'));
}

double largest_sample(const Raster& raster, int first, int count) {
  const int channels = raster.channels();
  std::vector<double> row(static_cast<std::size_t>(raster.width()) * channels);
  const DType dtype = raster.samples.dtype();
  const double most = is_float(dtype) ? HUGE_VAL : range_of_type(dtype).high;
  double largest = -HUGE_VAL;
  for (int y = 0; y < raster.height() && largest < most; ++y) {
    raster.read_row(y, row);
    for (std::size_t i = first; i < row.size(); i += channels) {
      for (int c = 0; c < count; ++c) largest = std::max(largest, row[i + c]);
    }
  }
  return largest;
}

}  // namespace besra
