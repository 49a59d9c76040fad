#include "image/sampling.hpp"

#include <algorithm>
#include <cmath>

namespace besra {

YuvMatrix yuv_matrix(ColorSpace space) {
  // OpenCV's three-digit figures, which are within 0.001 of the standard's.
  if (space == ColorSpace::kBt601Narrow) return {16, 1220542, 1673527, -409993, -852492, 2116026};
  const bool narrow = space == ColorSpace::kBt709Narrow;
  const double red = space == ColorSpace::kBt601Full ? 0.299 : 0.2126;
  const double blue = space == ColorSpace::kBt601Full ? 0.114 : 0.0722;
  const double green = 1 - red - blue;
  const double chroma = narrow ? 2 * 255.0 / 224 : 2;
  const auto bits = [](double value) {
    return static_cast<std::int32_t>(std::lround(value * (1 << YuvMatrix::kBits)));
  };
  return {.y_offset = narrow ? 16 : 0,
          .y_gain = bits(narrow ? 255.0 / 219 : 1),
          .v_to_r = bits(chroma * (1 - red)),
          .u_to_g = bits(-chroma * (1 - blue) * blue / green),
          .v_to_g = bits(-chroma * (1 - red) * red / green),
          .u_to_b = bits(chroma * (1 - blue))};
}

ResizedAxis resized_axis(Interpolation interpolation, int source, int resized) {
  if (interpolation == Interpolation::kAlignCorners) {
    return {source, resized, fixed_tap_count(interpolation),
            (source - 1.0) / std::max(resized - 1, 1)};
  }
  if (!is_antialiased(interpolation)) {
    // OpenCV inverts the scale, and the last bit of that decides which pixel is the nearest.
    return {source, resized, fixed_tap_count(interpolation),
            1 / (static_cast<double>(resized) / source)};
  }
  const double ratio = static_cast<double>(source) / resized;
  return {source, resized,
          static_cast<int>(std::ceil(2 * support_of(interpolation) * std::max(ratio, 1.0))), ratio};
}

void make_taps(Interpolation interpolation, int source, int resized, Taps& taps) {
  const ResizedAxis axis = resized_axis(interpolation, source, resized);
  taps.count = axis.taps;
  taps.first.resize(resized);
  taps.weights.resize(static_cast<std::size_t>(resized) * taps.count);
  auto weight = taps.weights.begin();
  for (int i = 0; i < resized; ++i) {
    const PositionTaps own(interpolation, axis, i);
    taps.first[i] = own.first();
    for (int t = 0; t < taps.count; ++t) *weight++ = own.weight(t);
  }
}

}  // namespace besra
