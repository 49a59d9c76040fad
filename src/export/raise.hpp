#pragma once

// The reverse of lowering: a graph's primitives as ONNX's operators.

#include "graph/graph.hpp"
#include "network/writer.hpp"

namespace besra {

/// A written value, whose axis i is axis order[i] of the graph's value.
struct Raised {
  std::string name;
  std::vector<int> order;
};

/// Writes the graph, given its inputs, and returns its outputs in their own order of axes. A
/// transpose is written only where an operator needs it, so a body stays channels-first throughout.
Names raise(Writer& writer, const Graph& graph, const std::vector<Raised>& inputs);

/// The same as a network of its own.
Network raise(const Graph& graph);

std::vector<int> axes_in_order(int rank);

}  // namespace besra
