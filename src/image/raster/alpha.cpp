#include "image/raster/alpha.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/tensor.hpp"

namespace besra {
namespace {

/// Three pixels of a row, some way apart.
using Trio = std::array<Raster::Pixel, 3>;

double spread_of(const Trio& trio, int channel) {
  const auto [least, greatest] =
      std::minmax({trio[0][channel], trio[1][channel], trio[2][channel]});
  return greatest - least;
}

/// A lossy codec leaves opaque alpha a little off.
bool is_opaque(double alpha, double opaque) { return std::abs(alpha - opaque) <= opaque / 32; }

/// A blank border and an even area are found in both.
bool tells_alpha_from_band(const Trio& trio, int alpha, double opaque) {
  const double middle = trio[1][alpha];
  const bool is_even = middle == trio[0][alpha] || middle == trio[2][alpha];
  return middle != 0 && (!is_even || is_opaque(middle, opaque));
}

/// Real alpha is clear, opaque or even, or fades one way. Where it does rise and fall, it draws
/// with an ink of one colour.
bool looks_measured(const Raster& raster, const Trio& trio, double opaque) {
  const int alpha = raster.color_count();
  const auto is_partial = [&](const Raster::Pixel& pixel) {
    return pixel[alpha] != 0 && !is_opaque(pixel[alpha], opaque);
  };
  const auto& [left, middle, right] = trio;
  const bool turns = (middle[alpha] - left[alpha]) * (middle[alpha] - right[alpha]) > 0;
  if (!turns || !std::ranges::all_of(trio, is_partial)) return false;
  for (int c = 0; c < alpha; ++c) {
    // Premultiplied ink varies with its alpha, but never passes it.
    const bool is_no_ink = raster.alpha == Alpha::kPremultiplied
                               ? middle[c] > middle[alpha]
                               : spread_of(trio, c) > spread_of(trio, alpha) / 16;
    if (is_no_ink) return true;
  }
  return false;
}

}  // namespace

void drop_measured_alpha(Raster& raster) {
  if (raster.alpha == Alpha::kNone) return;
  constexpr int kGrid = 64, kFewest = 16;
  const std::int64_t width = raster.width();
  const std::int64_t across = std::max<std::int64_t>(width / kGrid, 1);
  const std::int64_t down = std::max(raster.height() / kGrid, 1);
  const double opaque = raster.opaque.value_or(range_of_type(raster.samples.dtype()).high);
  int telling = 0;
  int measured = 0;
  for (std::int64_t y = 0; y < raster.height(); y += down) {
    Trio trio{};
    for (std::int64_t x = 0; x < width; x += across) {
      trio = {trio[1], trio[2], raster.pixel(y * width + x)};
      if (tells_alpha_from_band(trio, raster.color_count(), opaque)) ++telling;
      if (looks_measured(raster, trio, opaque)) ++measured;
    }
  }
  // A band of a scene turns at about half of the points, and a vignette at one in a row.
  if (measured < std::max(telling / 8, kFewest)) return;
  raster.alpha = Alpha::kNone;
  ++raster.bands_left_out;
}

double opaque_alpha(const Raster& raster, double white) {
  if (raster.opaque) return *raster.opaque;
  const double most = range_of_type(raster.samples.dtype()).high;
  if (most == 255) return most;
  const double largest = largest_sample(raster, raster.color_count(), 1);
  const bool is_narrower = largest == 255 || (largest > 255 && largest == white);
  // Floats run to 1, unless they were whole numbers once.
  return is_narrower ? largest : most == 1 && largest > 2 ? std::max(largest, 255.0) : most;
}

}  // namespace besra
