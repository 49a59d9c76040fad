#pragma once

#include <functional>
#include <vector>

#include "graph/graph.hpp"

namespace besra {

/// By node: the convolutions that need to be computed only at some pixels, given that the outputs
/// marked in `sparse_outputs` are read only at some. Nothing reads such a one but others of them,
/// and each is one that the back end `takes`. None has a residual.
std::vector<bool> find_sparse_convs(const Graph& graph, const std::vector<bool>& sparse_outputs,
                                    const std::function<bool(const Node&)>& takes);

}  // namespace besra
