#pragma once

#include <vector>

#include "graph/graph.hpp"

namespace besra::quantize {

/// For each value of a lowered graph: whether it reaches an output or a GridSample's grid without
/// passing a normalisation, a convolution or attention. Such are the layers of box heads, class
/// heads and sampling offsets. They cost little, and their errors move boxes directly.
std::vector<bool> find_prediction_heads(const Graph& graph);

}  // namespace besra::quantize
