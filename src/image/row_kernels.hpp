#pragma once

#include <cstdint>

#include "core/isa.hpp"
#include "image/sampling.hpp"

namespace besra {

/// The steps of pre-processing, each on one row, by the rules of sampling.hpp. They stay within the
/// rows of images and of the output, but may run this many elements past the end of scratch rows.
constexpr int kRowSlack = 64;

/// A row's values are level * scale + bias. The three channels repeat, to fill three vectors.
struct Normalization {
  static constexpr int kLength = 48;
  float scale[kLength];
  float bias[kLength];
};

struct RowKernels {
  /// Row `y` of a resolved() grey or YUV image as words with R, G and B from the low byte up.
  void (*to_rgbx)(const ImageView& image, const YuvMatrix& matrix, int y, std::uint32_t* out);
  /// Three bytes a pixel, in RGB order, to one.
  void (*to_gray)(const std::uint8_t* rgb, int pixels, std::uint8_t* out);

  // Bilinear resizing, in 16 bits. The weights are those of `right` and `lower`.
  void (*blend_across)(const std::uint8_t* left, const std::uint8_t* right,
                       const std::int16_t* weights, int count, std::int16_t* out);
  void (*blend_down)(const std::int16_t* upper, const std::int16_t* lower, int weight, int count,
                     std::uint8_t* out);

  // The other filters, a tap at a time, in 32 bits.
  void (*add_across)(const std::uint8_t* levels, const std::int32_t* weights, int count,
                     std::int32_t* sums);
  /// sums += (row >> shift) * weight
  void (*add_down)(const std::int32_t* row, int shift, int weight, int count, std::int32_t* sums);
  void (*finish_down)(const std::int32_t* sums, int count, std::uint8_t* out);

  void (*normalize)(const std::uint8_t* levels, const Normalization& normalization, int count,
                    float* out);
};

const RowKernels& row_kernels(Isa isa);

}  // namespace besra
