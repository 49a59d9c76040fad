#pragma once

// A chain that starts a network, as the kernels for such chains see it.

#include "backends/cuda/chain/family.hpp"

namespace besra::cuda::chain {

/// A convolution of up to four channels; then perhaps a max pool or a convolution; and after that
/// perhaps a 1x1 layer. The copy from planes to pixels may come before them.
struct StemLayers {
  /// Whether the chain has that form.
  static bool matches(const ChainProblem& problem);
  explicit StemLayers(const ChainProblem& problem);

  int size() const { return static_cast<int>(layers.size()); }
  /// The start of a kernel's text, without the layers' own constants.
  conv::Specialization specialization() const;

  bool reads_planes;
  bool pools = false;
  std::vector<conv::Geometry> layers;  ///< Without the copy.
  std::vector<bool> is_stored;
  std::vector<int> store_words;  ///< That one instruction can write to each output: 1, 2 or 4.
  conv::Axis y, x;               ///< Of the second layer. Without one, a window of one pixel.
  int images_in_alarm;
  Work work;
};

}  // namespace besra::cuda::chain
