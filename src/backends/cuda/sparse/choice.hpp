#pragma once

#include <vector>

#include "backends/cuda/driver/device_info.hpp"
#include "graph/graph.hpp"

namespace besra::cuda {

/// By node: the convolutions to compute only around the cells that pass, for a batch of `images`.
/// There are none unless that is likely to be faster. The outputs are as for find_sparse_convs().
std::vector<bool> choose_sparse_convs(const Graph& graph, const std::vector<bool>& sparse_outputs,
                                      int64_t images, const DeviceInfo& device);

/// Whether the node could be one of them, as far as the graph tells.
bool may_be_sparse(const Graph& graph, const Node& node);

/// Where a sparse convolution lies in its branch.
struct BranchPlace {
  int depth = 0;  ///< The sparse convolutions before it.
  int radius =
      0;  ///< Its pixels are needed up to this many rows and columns from a cell that passes.
};

/// By node. `is_sparse` is too.
std::vector<BranchPlace> place_in_branches(const Graph& graph, const std::vector<bool>& is_sparse);

}  // namespace besra::cuda
