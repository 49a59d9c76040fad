#pragma once

#include "graph/graph.hpp"

namespace besra::cuda {

/// One block reduces a whole line, so the maximum or minimum of a few long lines would leave most
/// of the GPU idle, and so would the mean of a large map. This takes them in two steps: of parts of
/// each line, and then of those results.
Graph split_long_reductions(const Graph& graph);

}  // namespace besra::cuda
