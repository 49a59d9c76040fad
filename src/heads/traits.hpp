#pragma once

// Marks of an architecture, which tell apart families whose outputs look alike.

#include "graph/graph.hpp"

namespace besra::heads {

template <class T>
bool contains(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(),
                             [](const Node& node) { return node.as<T>() != nullptr; });
}

bool contains(const Graph& graph, op::Unary::Kind kind);

/// Whether some layer's activation is x sigmoid(x).
bool uses_silu(const Graph& graph);

/// Whether the image is cut into patches, as for a vision transformer.
bool embeds_patches(const Graph& graph);

}  // namespace besra::heads
