#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "besra/image.hpp"
#include "besra/options.hpp"

// The arithmetic of pre-processing, which every device follows to the bit. Each source pixel first
// becomes 8-bit RGB (or grey); those levels are resized across and then down, to whole levels
// again; and only then are they normalised. It is all integer, because models were trained and
// checked on pictures that OpenCV and Pillow rounded this way.
namespace besra {

/// With luma = max(Y - y_offset, 0) y_gain + 2^(kBits - 1), and U and V less 128, a channel is
/// (luma + its two products) >> kBits, clamped to 0..255. A chroma sample serves all its pixels.
struct YuvMatrix {
  static constexpr int kBits = 20;
  std::int32_t y_offset, y_gain, v_to_r, u_to_g, v_to_g, u_to_b;
};

YuvMatrix yuv_matrix(ColorSpace space);

/// 0.299, 0.587 and 0.114 in 15 bits.
constexpr int kGrayWeights[] = {9798, 19235, 3735};

constexpr int gray_level(int r, int g, int b) {
  return (kGrayWeights[0] * r + kGrayWeights[1] * g + kGrayWeights[2] * b + (1 << 14)) >> 15;
}

/// Which source positions make each position of a resized axis.
struct Taps {
  int count = 0;  ///< For each resized position.
  /// Tap t of position i reads clamp(first[i] + t, 0, source - 1)...
  std::vector<std::int32_t> first;
  /// ...with the weight weights[i * count + t]. One is 2^22 for kAntialias, and otherwise 2^11.
  std::vector<std::int32_t> weights;
};

/// Reuses the memory of `taps`.
void make_taps(Interpolation interpolation, int source, int resized, Taps& taps);

// A level is made in two steps. In each source row, across(sum of weight x level). Then
// down(sum of weight x that), except that kBilinear has down_bilinear().

constexpr int across_shift(Interpolation interpolation) {
  if (interpolation == Interpolation::kAntialias) return 22;
  return interpolation == Interpolation::kBilinear ? 4 : 0;
}

constexpr int across_bias(Interpolation interpolation) {
  return interpolation == Interpolation::kAntialias ? 1 << 21 : 0;
}

constexpr int across(Interpolation interpolation, int sum) {
  return (sum + across_bias(interpolation)) >> across_shift(interpolation);
}

constexpr int kDownShift = 22;

constexpr int down(int sum) {
  return std::clamp((sum + (1 << (kDownShift - 1))) >> kDownShift, 0, 255);
}

constexpr int down_bilinear(int upper, int upper_weight, int lower, int lower_weight) {
  return (((upper * upper_weight) >> 16) + ((lower * lower_weight) >> 16) + 2) >> 2;
}

}  // namespace besra
