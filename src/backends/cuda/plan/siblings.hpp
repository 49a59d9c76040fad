#pragma once

#include "graph/graph.hpp"

namespace besra::cuda {

/// Makes one wider layer of the convolutions that have the same input, window and activation, where
/// each result can stay a range of its channels without a copy. The input is then read once.
/// The nodes that `kept_apart` marks are left as they are.
Graph merge_sibling_convs(const Graph& graph, const std::vector<bool>& kept_apart = {});

}  // namespace besra::cuda
