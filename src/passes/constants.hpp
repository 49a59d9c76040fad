#pragma once

#include <optional>
#include <vector>

#include "graph/graph.hpp"

// What passes ask about the constant operands of a node.
namespace besra {

/// The value of an f32 constant with one element.
std::optional<float> scalar_constant(const Graph& graph, ValueId id);

/// Whether the node is a 1x1 convolution of floats with no groups, and constant weights and bias.
bool is_linear_layer(const Graph& graph, const Node& node);

/// Whether the node is a layer norm with a scale of 1 and a bias of 0, as optimize() leaves one
/// before linear layers.
bool is_plain_norm(const Graph& graph, const Node& node);

/// y = x factor.
struct Scaling {
  ValueId x;
  float factor;
};

/// Matches a Mul or Div by one finite number other than 0.
std::optional<Scaling> match_scaling(const Graph& graph, const Node& node);

/// `constant` with an extent of 1 along each axis where it only repeats itself.
Tensor without_repeats(Tensor constant);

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
