#pragma once

// Marks of a backbone. One may nominate a profile, which is then only assumed. None may decide how
// outputs are read, since any backbone can carry any head.

#include "graph/graph.hpp"

namespace besra::heads {

template <class T>
bool contains(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(),
                             [](const Node& node) { return node.as<T>() != nullptr; });
}

bool contains(const Graph& graph, op::Unary::Kind kind);

/// Whether more than half of the activations are of this kind, so that one odd block does not
/// count.
bool mostly(const Graph& graph, op::Unary::Kind activation);

/// Whether 2x2 pools halve the maps again and again, as in YOLOv7.
bool halves_by_pooling(const Graph& graph);

/// Whether the image is cut into patches, as for a vision transformer.
bool embeds_patches(const Graph& graph);

}  // namespace besra::heads
