#pragma once

#include <vector>

#include "graph/graph.hpp"

namespace besra::cuda {

/// Which values are safe in FP16, whose largest number is 65504. It goes by an estimate of each
/// value's size: a trained layer keeps its activations near 1, whereas integer sums, exponentials
/// and large constants make them large, and all that follows from them until it is normalised.
class HalfRange {
 public:
  /// With `allowed` false, nothing is safe.
  HalfRange(const Graph& graph, bool allowed);

  /// For a convolution's weights, this says whether they keep their precision too.
  bool fits(ValueId id) const { return fits_[id]; }

 private:
  std::vector<bool> fits_;
};

}  // namespace besra::cuda
