#pragma once

// What a graph does to the image before its first layer: its own share of the pre-processing.

#include "heads/inputs.hpp"
#include "heads/picture.hpp"

namespace besra::heads {

struct InputPath {
  Picture seen;               ///< By the first layer.
  Picture placed;             ///< The value `seen.geometry.since`.
  DType dtype = DType::kF32;  ///< Of the input, where it is not a code for floats.
  bool has_batch_norm = false;
  std::string obstacle;  ///< The node on the way that could not be followed, if any.
};

/// Follows every element from the image input to the first layer.
InputPath follow_input(const Graph& graph, const Model& model);

/// The graph for an image that has the size of the first layer already. All that changed the rows
/// and columns is left out; the input's type, its layout and the way of its colours stay.
Graph without_resizing(const Graph& graph, const Model& model, const InputPath& path);

/// Whether the image meets an operator of these types before any layer. One that changes nothing at
/// a graph's size has no node in it.
bool precedes_layers(const Network& network, std::initializer_list<std::string_view> types);

}  // namespace besra::heads
