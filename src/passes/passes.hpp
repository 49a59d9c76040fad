#pragma once

#include "graph/graph.hpp"

// Each pass returns a graph with the same results, inputs and outputs, unless it says otherwise.
namespace besra {

/// Folds constants, drops nodes that do nothing, joins chains of reshapes, transposes and slices,
/// and computes equal nodes once.
Graph simplify(const Graph& graph);

/// A dynamically quantised model sums integers, then multiplies by its input's scale and its
/// weights'. This moves the first before the sum, which leaves a plain convolution for the fusions,
/// and sums that fit FP16.
Graph fold_dynamic_scales(const Graph& graph);

/// Moves transposes towards the outputs until they cancel, so that a convolutional body stays
/// channels-last from end to end.
Graph sink_transposes(const Graph& graph);

/// Recognises SiLU, Mish, HardSwish, GELU and the like, written out in smaller operators.
Graph recognize_activations(const Graph& graph);

/// Recognises a layer norm written out in smaller operators, with its scale and bias.
Graph recognize_layer_norm(const Graph& graph);

/// Turns products with a constant matrix into 1x1 convolutions.
Graph matmul_to_conv(const Graph& graph);

/// Folds zero padding, or a Focus layer's slices, into the convolution that follows.
Graph fold_conv_inputs(const Graph& graph);

/// Moves per-channel scales and shifts (batch norm among them), activations and residual additions
/// into the convolution before them.
Graph fuse_epilogues(const Graph& graph);

/// All of the passes above, in order.
Graph optimize(const Graph& graph);

/// Replaces each constant that `other` has too by the tensor that `other` holds.
Graph share_constants(const Graph& graph, const Graph& other);

}  // namespace besra
