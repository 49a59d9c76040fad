#include "image/sampling.hpp"

#include <cmath>
#include <span>

namespace besra {
namespace {

constexpr int kOne = 1 << 11;
constexpr int kAntialiasOne = 1 << 22;

std::int32_t fixed(float weight) { return static_cast<std::int32_t>(std::lrint(weight * kOne)); }

/// Keys' cubic with a = -0.75.
float cubic(float distance) {
  constexpr float kA = -0.75F;
  if (distance <= 1) return ((kA + 2) * distance - (kA + 3)) * distance * distance + 1;
  return ((kA * distance - 5 * kA) * distance + 8 * kA) * distance - 4 * kA;
}

/// A triangle as wide as the step, cut at the picture's edges and scaled to a sum of one.
int antialias_taps(double center, double radius, int source, std::span<std::int32_t> weights) {
  const int first = std::max(static_cast<int>(std::floor(center - radius + 0.5)), 0);
  const int end = std::min({static_cast<int>(std::floor(center + radius + 0.5)), source,
                            first + static_cast<int>(weights.size())});
  const auto height = [&](int i) { return std::max(1 - std::abs(i - center + 0.5) / radius, 0.0); };
  double sum = 0;
  for (int i = first; i < end; ++i) sum += height(i);
  for (int i = first; i < end; ++i) {
    weights[i - first] = static_cast<std::int32_t>(std::lround(height(i) / sum * kAntialiasOne));
  }
  return first;
}

int tap_count(Interpolation interpolation, double radius) {
  if (interpolation == Interpolation::kAntialias) return static_cast<int>(std::ceil(2 * radius));
  if (interpolation == Interpolation::kBicubic) return 4;
  return interpolation == Interpolation::kBilinear ? 2 : 1;
}

}  // namespace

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

void make_taps(Interpolation interpolation, int source, int resized, Taps& taps) {
  const double ratio = static_cast<double>(source) / resized;
  const double radius = std::max(ratio, 1.0);
  // OpenCV inverts the scale, and the last bit of that decides which pixel is the nearest.
  const double step = 1 / (static_cast<double>(resized) / source);
  taps.count = tap_count(interpolation, radius);
  taps.first.resize(resized);
  taps.weights.assign(static_cast<std::size_t>(resized) * taps.count, 0);
  for (int i = 0; i < resized; ++i) {
    const auto weights =
        std::span(taps.weights).subspan(std::size_t{1} * i * taps.count, taps.count);
    const auto position = static_cast<float>((i + 0.5) * step - 0.5);
    const int before = static_cast<int>(std::floor(position));
    const float fraction = position - static_cast<float>(before);
    switch (interpolation) {
      case Interpolation::kNearest:
        taps.first[i] = static_cast<int>(i * step);
        weights[0] = kOne;
        break;
      case Interpolation::kBilinear:
        taps.first[i] = before;
        weights[1] = fixed(fraction);
        weights[0] = kOne - weights[1];
        break;
      case Interpolation::kBicubic:
        taps.first[i] = before - 1;
        for (int t = 0; t < 4; ++t) weights[t] = fixed(cubic(std::abs(fraction + 1 - t)));
        break;
      case Interpolation::kAntialias:
        taps.first[i] = antialias_taps((i + 0.5) * ratio, radius, source, weights);
        break;
    }
  }
}

}  // namespace besra
