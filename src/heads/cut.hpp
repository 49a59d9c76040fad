#pragma once

// A lowered graph keeps the names of its source network's values. So it can be cut in two: a front
// that the network itself computes, and the little that was added to read its outputs.

#include "graph/graph.hpp"
#include "network/network.hpp"

namespace besra {

/// The part of the graph that follows the last values that the network has too. Its inputs are
/// those values, under their names, and may be inputs of the network.
Graph after_source_values(const Graph& graph, const Network& network);

/// The inputs of `rest` that are not the network's own inputs.
std::vector<ValueId> computed_inputs(const Graph& rest, const Network& network);

/// The network with these of its values as its outputs, and without what they do not need.
Network ending_in(Network network, const std::vector<std::string>& names);

/// Appends `rest`. Its inputs are the inputs of `front` that have their names, and otherwise the
/// outputs of `front` in turn, whose types must be the same.
Graph joined(Graph front, const Graph& rest);

}  // namespace besra
