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
  for (const auto pass :
       {fold_dynamic_scales, sink_transposes, recognize_activations, recognize_layer_norm}) {
    result = pass(result);
  }
  for (const auto fuse : {matmul_to_conv, fold_conv_inputs, fuse_epilogues}) {
    result = fuse(result, nullptr);
  }
  return simplify(result);
}

Declined find_declined_fusions(const Graph& optimized) {
  Declined declined;
  for (const auto fuse : {matmul_to_conv, fold_conv_inputs, fuse_epilogues}) {
    fuse(optimized, &declined);
  }
  return declined;
}

}  // namespace besra
