#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/isa.hpp"

namespace besra::cpu {

using std::int64_t;

/// A square of pixels, each a run of channels.
template <class Float>
struct Square {
  Float* start = nullptr;
  int64_t row_stride = 0;
  int64_t pixel_stride = 0;
};

/// One way to compute a tile of a 3x3 convolution with fewer multiplications. It takes a square of
/// `points` x `points` input pixels to as many positions, where each meets its own weight matrix,
/// and takes the products back to `outputs` x `outputs` pixels.
struct WinogradScheme {
  static constexpr int kMostPoints = 9;

  std::string_view name;
  int stride = 1;
  int outputs = 0;
  int points = 0;
  /// Points have weights of this many kinds: those past the last kind share its weights.
  int kinds = 0;
  /// Every output adds this point's product once, so the bias can enter there.
  int unit_point = 0;
  /// The channels are whole vectors. Positions are row-major, `stride` apart.
  void (*transform_input)(Square<const float> pixels, int64_t channels, float* positions,
                          int64_t stride) = nullptr;
  /// For any number of channels, and a row-major table of the pixels.
  void (*transform_scattered)(const float* const* pixels, int64_t channels, float* positions,
                              int64_t stride) = nullptr;
  void (*transform_output)(const float* positions, int64_t stride, int64_t channels,
                           Square<float> pixels) = nullptr;
  /// Turns weights of [channel][tap][width] into one `row` of the kinds x kinds matrices, which are
  /// [channel][width] and `out_stride` apart. The width is whole vectors.
  void (*transform_weights)(int row, const float* in, int64_t channels, int64_t width, float* out,
                            int64_t out_stride) = nullptr;
};

std::vector<WinogradScheme> winograd_schemes(Isa isa);

}  // namespace besra::cpu
