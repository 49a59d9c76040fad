#pragma once

// Training fits the first convolution to its input, so the weights tell recipes of pre-processing
// apart where the graph does not.

#include "heads/family.hpp"

namespace besra::heads {

struct FirstLayer {
  /// The median length of the filters, after batch normalisation. That makes their results about 1
  /// in size, so the gain falls as the input's range grows.
  float gain = 0;
  /// The mean of the inputs in training, where the batch normalisation's statistics are still
  /// there.
  std::optional<float> input_mean;
};

/// Nothing unless the first convolution has trained weights for three colours.
std::optional<FirstLayer> read_first_layer(const LoweredModel& lowered);

}  // namespace besra::heads
