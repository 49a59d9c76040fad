#pragma once

// The PriorBox layer of Caffe's SSD fork, which OpenCV's text graphs for TensorFlow borrow.

#include <array>

#include "network/writer.hpp"

namespace besra::ssd {

/// Pairs are (x, y), in pixels of the image.
struct PriorBox {
  std::vector<float> min_sizes;
  std::vector<float> max_sizes;
  std::vector<float> aspect_ratios;
  bool flip = true;
  /// OpenCV's way to list the sizes, in place of all the above.
  std::vector<float> widths;
  std::vector<float> heights;
  bool clip = false;
  std::vector<float> variances;
  std::array<float, 2> step{};   ///< 0 for the image's side over the map's.
  std::array<float, 2> image{};  ///< 0 for the input's own size.
  float offset = 0.5F;
};

/// [1, 2, 4 priors]: corners as fractions of the image, then variances. `map` and `image` have
/// their rows on `row_axis`, and their columns on the next.
std::string write_priors(Writer& writer, const PriorBox& layer, const std::string& map,
                         const std::string& image, int row_axis);

}  // namespace besra::ssd
