#include "passes/passes.hpp"

namespace besra {
namespace {

template <class T>
bool has_node(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(),
                             [](const Node& node) { return node.as<T>() != nullptr; });
}

}  // namespace

Graph optimize(const Graph& graph) {
  // Before constants are folded, which would spell out the zeros that a pyramid's crops start from.
  Graph result =
      has_node<op::RoiAlign>(graph) ? simplify(merge_roi_aligns(graph)) : simplify(graph);
  if (has_node<op::Nms>(result)) result = limit_nms(result);
  if (has_node<op::Counted>(result)) result = hoist_counted(result);
  result = fold_dynamic_scales(result);
  if (has_node<op::MatMul>(result)) {
    Graph fused = recognize_attention(narrow_broadcasts(result));
    if (has_node<op::Attention>(fused)) result = std::move(fused);
  }
  if (has_node<op::GridSample>(result)) result = recognize_deformable_attention(result);
  const bool attends = has_node<op::Attention>(result) || has_node<op::DeformableAttention>(result);
  if (attends) result = join_moves(result);
  for (const auto pass : {sink_transposes, recognize_activations, recognize_layer_norm}) {
    result = pass(result);
  }
  result = matmul_to_conv(result);
  if (attends) result = cancel_row_orders(join_moves(result));
  result = fold_into_linear_layers(result);
  for (const auto fuse : {fold_conv_inputs, fuse_epilogues}) result = fuse(result, nullptr);
  result = simplify(result);
  return attends ? merge_projections(result) : result;
}

Declined find_declined_fusions(const Graph& optimized) {
  Declined declined;
  for (const auto fuse : {recognize_attention, matmul_to_conv, fold_conv_inputs, fuse_epilogues}) {
    fuse(optimized, &declined);
  }
  return declined;
}

}  // namespace besra
