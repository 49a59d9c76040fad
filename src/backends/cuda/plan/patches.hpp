#pragma once

#include "graph/graph.hpp"

namespace besra::cuda {

/// Turns each convolution whose large windows tile the image, such as a patch embedding, into a
/// copy that makes a row of each patch, and a pointwise layer. The weights are shared, not copied.
Graph multiply_patches_as_rows(const Graph& graph);

}  // namespace besra::cuda
