#pragma once

#include <optional>
#include <vector>

#include "graph/graph.hpp"

// What passes ask about the constant operands of a node.
namespace besra {

/// The value of an f32 constant with one element.
std::optional<float> scalar_constant(const Graph& graph, ValueId id);

/// y = x scale + shift, for each position along the last axis.
struct ChannelAffine {
  int operand;  ///< Which of the node's inputs is x.
  std::vector<float> scale;
  std::vector<float> shift;

  bool scales() const;
  /// `bias` as it is after this step.
  Tensor applied_to_bias(const Tensor& bias) const;
  /// `weights`, whose first axis is the channel, as they are after this step.
  Tensor applied_to_weights(const Tensor& weights) const;
};

/// Matches an Add, Sub, Mul or Div by a finite constant that varies only along the last axis.
std::optional<ChannelAffine> match_channel_affine(const Graph& graph, const Node& node);

}  // namespace besra
