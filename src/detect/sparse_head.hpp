#pragma once

// Most of a dense head's outputs are read only at the cells that pass a first test. That test is of
// the objectness if there is one, and else of the class scores. passes/sparse_convs.hpp finds the
// layers that then need not be computed everywhere.

#include <vector>

#include "detect/detection_graph.hpp"

namespace besra {

/// The level's fields that are read only at the cells that pass.
std::vector<Field> sparse_fields(const Level& level);

/// By output: whether it is an image of which only the pixels of the cells that pass are read.
std::vector<bool> find_sparse_outputs(const Graph& graph, const Decoding& decoding);

/// Gives each level's objectness a convolution and an output of its own, where it shares one with
/// many other values, so that those need not be computed everywhere.
void separate_objectness(Graph& graph, Decoding& decoding);

}  // namespace besra
