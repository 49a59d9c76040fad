#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.hpp"
#include "network/network.hpp"

namespace besra {

/// A network specialised for its inputs' shapes.
struct Lowered {
  /// Has the network's inputs, in order, with every floating-point type as f32. Its values keep
  /// the network's names. Without a tail, it has the network's outputs too.
  Graph graph;
  /// The layers whose shapes depend on data (NonZero, NonMaxSuppression, an If on a computed
  /// condition) and all that follow from them. Its inputs are the graph's outputs, and its outputs
  /// the network's.
  std::optional<Network> tail;
};

/// What lower() throws at a layer that it knows, but not with these attributes or inputs.
struct UnsupportedLayer : Error {
  UnsupportedLayer(const Error& error, std::size_t at) : Error(error), index(at) {}
  std::size_t index;
};

/// Whether lower() knows the layer's operator.
bool is_known(const Layer& layer);
/// Throws, naming the layer, if the network has an operator that lower() does not know.
void check_operators(const Network& network);

/// Turns layers into primitives, folding whatever is constant for these input shapes.
Lowered lower(const Network& network, std::span<const Shape> input_shapes);

/// Runs a network on the reference kernels, one layer at a time, so shapes may depend on data.
std::vector<Tensor> interpret(const Network& network, std::span<const Tensor> inputs);

}  // namespace besra
