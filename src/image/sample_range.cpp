#include "image/sample_range.hpp"

#include <cmath>
#include <numeric>

#include "core/tensor.hpp"

namespace besra {
namespace {

using Values = std::vector<double>;

double span_of(Levels range) { return range.high - range.low; }

/// The colours of the pixels that show, or of an even spread of about `most` of them.
Values survey(const Raster& raster, std::int64_t most) {
  const int width = raster.width();
  const int colors = raster.color_count();
  std::int64_t step = (std::int64_t{width} * raster.height() + most - 1) / most;
  while (std::gcd(step, width) > 1) ++step;  // Or it would keep to a few columns.

  Values values;
  Values row(static_cast<std::size_t>(width) * raster.channels());
  std::int64_t x = 0;
  for (int y = 0; y < raster.height(); ++y, x -= width) {
    if (x < width) raster.read_row(y, row);
    for (; x < width; x += step) {
      const double* pixel = &row[x * raster.channels()];
      const bool is_clear = raster.alpha != Alpha::kNone && !(pixel[colors] > 0);
      if (is_clear || has_no_data(raster, {pixel, pixel + colors})) continue;
      std::copy_if(pixel, pixel + colors, std::back_inserter(values),
                   [&](double value) { return std::isfinite(value) && value != raster.no_data; });
    }
  }
  return values;
}

/// Whether every value is one of the 256 from `first` on that lie `step` apart.
bool are_widened_bytes(const Values& values, double first, double step) {
  return std::ranges::all_of(values, [&](double value) {
    const double level = (value - first) / step;
    return level > -0.5 && level < 255.5 && std::abs(level - std::rint(level)) < 1e-4;
  });
}

/// The range without the highest and lowest 0.2%, and a few more in a small picture.
Levels core_of(std::span<double> values) {
  if (values.empty()) return {};
  const std::size_t odd = values.size() / 500 + std::min<std::size_t>(values.size() / 100, 8);
  std::ranges::nth_element(values, values.begin() + odd);
  const double low = values[odd];
  std::nth_element(values.begin() + odd, values.end() - 1 - odd, values.end());
  return {low, values[values.size() - 1 - odd]};
}

/// The least and the greatest value, leaving out hot and dead pixels and a blank border.
Levels own_range(Values& values) {
  const auto [least, greatest] = std::ranges::minmax(values);
  // Borders and holes are filled with 0, or with a number such as -9999.
  const double blank = std::min(least, 0.0);
  // Stuck pixels have all their bits set, and may be whole rows. Many more are a bright thing.
  int exponent = 0;
  const bool has_stuck = greatest >= 1023 && std::frexp(greatest + 1, &exponent) == 0.5 &&
                         std::ranges::count(values, greatest) <= std::ssize(values) / 50;
  const double stuck = has_stuck ? greatest : blank;
  const auto blanks = std::ranges::partition(
      values, [&](double value) { return value != blank && value != stuck; });
  Levels core = core_of({values.begin(), blanks.begin()});
  if (span_of(core) == 0) core = core_of(values);
  if (span_of(core) == 0) return {least, greatest};

  const double reach = span_of(core) / 4;
  Levels range = core;
  for (const double value : values) {
    if (value < core.low - reach || value > core.high + reach) continue;
    range = {std::min(range.low, value), std::max(range.high, value)};
  }
  return range;
}

struct Custom {
  Levels range;
  double share;  ///< How much of it a picture must span to be taken as using it.
};

/// The ranges in which people keep pictures, narrowest first. A dim or hazy photo fills little of
/// the usual ones, while a thermal picture fills less still.
std::vector<Custom> customs(DType dtype, bool are_bytes) {
  std::vector<Custom> all = {{{0, 1}, 1.0 / 8}, {{0, 255}, are_bytes ? 1.0 / 8 : 1.0 / 3}};
  for (int bits = 9; bits <= 14; ++bits) all.push_back({range_of_bits(bits), 2.0 / 3});
  if (dtype != DType::kI16) all.push_back({range_of_bits(16), 1.0 / 3});
  all.push_back({range_of_bits(16, true), 2.0 / 3});
  all.push_back({range_of_type(dtype), 2.0 / 3});
  return all;
}

}  // namespace

Levels range_of_deep_samples(const Raster& raster) {
  const DType dtype = raster.samples.dtype();
  if (dtype == DType::kU16 && !raster.stated) {
    // A glance tells an ordinary photo.
    Values few = survey(raster, 1 << 12);
    if (few.size() > 1000 && span_of(own_range(few)) > 0x8000) return range_of_type(dtype);
  }
  Values values = survey(raster, 1 << 20);
  if (values.empty()) return range_of_type(dtype);
  if (const auto& stated = raster.stated) {
    // Tags outlive the edits that made them untrue.
    const auto within = [&](double value) { return value >= stated->low && value <= stated->high; };
    if (2 * std::ranges::count_if(values, within) >= std::ssize(values)) return *stated;
  }

  const Levels whole = is_float(dtype) ? Levels{0, 1} : range_of_bits(16, dtype == DType::kI16);
  if (are_widened_bytes(values, whole.low, span_of(whole) / 255) ||
      (!is_float(dtype) && are_widened_bytes(values, whole.low, 256))) {
    return whole;
  }

  const Levels own = own_range(values);
  const bool is_flat = span_of(own) == 0;
  if (is_flat && !is_float(dtype)) return range_of_type(dtype);
  for (const auto& [range, share] : customs(dtype, are_widened_bytes(values, 0, 1))) {
    // Resizing and sharpening take floats a little past their ends.
    const double slack = is_float(dtype) ? span_of(range) / 10 : 0;
    const bool holds = own.low >= range.low - slack && own.high <= range.high + slack;
    if (holds && (is_flat || span_of(own) >= share * span_of(range))) return range;
  }
  return is_flat ? whole : own;
}

}  // namespace besra
