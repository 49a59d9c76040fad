#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.hpp"
#include "network/network.hpp"

namespace besra {

/// An axis of a graph's output whose extent depends on data.
struct OutputCount {
  int output = 0;
  int axis = 0;
  int count = 0;  ///< The output, an i64 scalar, that holds the extent.
};

/// A network specialised for its inputs' shapes.
struct Lowered {
  /// Has the network's inputs, in order, with every floating-point type as f32. Its values keep
  /// the network's names, but for counted ones. Its outputs are the network's, or the inputs of
  /// what is interpreted, each at its capacity, and then their counts.
  Graph graph;
  std::vector<OutputCount> counts;
  /// The layers that must be interpreted, and all that follow from them: a loop whose rounds depend
  /// on data, or a shape that has no bound. Its inputs are the graph's outputs, and its outputs
  /// the network's.
  std::optional<Network> interpreted;

  /// Whether the graph's outputs are the network's as they are.
  bool has_fixed_outputs() const { return counts.empty() && !interpreted; }
  /// The network's outputs, given the graph's.
  std::vector<Tensor> finish(std::vector<Tensor> results) const;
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
