#pragma once

#include "graph/graph.hpp"
#include "passes/declined.hpp"

// Each pass returns a graph with the same results, inputs and outputs, unless it says otherwise.
namespace besra {

/// Turns a feature pyramid's RoiAligns, and the nodes that pick and join their rows, into one.
Graph merge_roi_aligns(const Graph& graph);

/// Lowers the limit of each op::Nms to the number of its boxes that are read.
Graph limit_nms(const Graph& graph);

/// Moves each op::Counted up past the nodes that only make its rows, so that they can skip rows too
/// and it stands between no two nodes that would fuse.
Graph hoist_counted(const Graph& graph);

/// Folds constants, drops nodes that do nothing, joins chains of reshapes, transposes and slices,
/// and computes equal nodes once.
Graph simplify(const Graph& graph);

/// A dynamically quantised model sums integers, then multiplies by its input's scale and its
/// weights'. This moves the first before the sum, which leaves a plain convolution for the fusions,
/// and sums that fit FP16.
Graph fold_dynamic_scales(const Graph& graph);

/// Has element-wise nodes work before a broadcast and not after it. So a mask of keys stays one
/// row.
Graph narrow_broadcasts(const Graph& graph);

/// Turns two products with a softmax between them into op::Attention, with the scales, biases and
/// masks on the way. It adds moves around the new node, which join_moves() cancels where it can.
Graph recognize_attention(const Graph& graph, Declined* declined = nullptr);

/// Likewise turns a weighted sum of GridSamples into op::DeformableAttention.
Graph recognize_deformable_attention(const Graph& graph);

/// Rewrites each chain of reshapes, transposes, slices and broadcasts with as few copies as its
/// index map needs.
Graph join_moves(const Graph& graph);

/// Moves transposes towards the outputs until they cancel, so that a convolutional body stays
/// channels-last from end to end.
Graph sink_transposes(const Graph& graph);

/// Recognises SiLU, Mish, HardSwish, GELU and the like, written out in smaller operators.
Graph recognize_activations(const Graph& graph);

/// Recognises a layer norm written out in smaller operators, with its scale and bias.
Graph recognize_layer_norm(const Graph& graph);

/// Turns products with a constant matrix into 1x1 convolutions. A transpose within the rows of the
/// other operand moves into the weights.
Graph matmul_to_conv(const Graph& graph, Declined* declined = nullptr);

/// Drops a permutation of rows and its inverse where only row-wise nodes and attention lie between.
/// Shifted windows become op::Attention::order.
Graph cancel_row_orders(const Graph& graph);

/// Where only 1x1 convolutions read a layer norm, moves its scale and bias into their weights. So
/// too the outer factor of x sigmoid(a x), which leaves SiLU(a x); a Quantize can take that as
/// well.
Graph fold_into_linear_layers(const Graph& graph);

/// Folds zero padding, or a Focus layer's slices, into the convolution that follows.
Graph fold_conv_inputs(const Graph& graph, Declined* declined = nullptr);

/// Moves per-channel scales and shifts (batch norm among them), activations and residual additions
/// into the convolution before them.
Graph fuse_epilogues(const Graph& graph, Declined* declined = nullptr);

/// Makes one product of the 1x1 convolutions that feed attention from one input. Queries, keys and
/// values are then ranges of its columns.
Graph merge_projections(const Graph& graph);

/// All of the passes above, in order.
Graph optimize(const Graph& graph);

/// Tries the fusions again on the result of optimize(), to learn why its nodes stayed apart.
Declined find_declined_fusions(const Graph& optimized);

/// Replaces each constant that `other` has too by the tensor that `other` holds.
Graph share_constants(const Graph& graph, const Graph& other);

}  // namespace besra
