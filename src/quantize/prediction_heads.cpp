#include "quantize/prediction_heads.hpp"

namespace besra::quantize {
namespace {

/// The value that the node normalises, if it does. Where that is written out, it is the value whose
/// mean is taken, or whose rows are divided by their lengths.
ValueId normalized_by(const Graph& graph, const Node& node) {
  const ValueId x = node.inputs.empty() ? kNoValue : node.inputs[0];
  if (node.as<op::LayerNorm>() != nullptr) return x;
  if (const auto* reduce = node.as<op::Reduce>()) {
    return reduce->kind == op::Reduce::kMean ? x : kNoValue;
  }
  const bool scales =
      node.op == Op(op::Binary{op::Binary::kMul}) || node.op == Op(op::Binary{op::Binary::kDiv});
  if (!scales) return kNoValue;
  // The length comes from a Reduce, through an epsilon, a root, a reciprocal and the like.
  constexpr int kMostSteps = 6;
  const Node* step = graph.producer(node.inputs[1]);
  for (int i = 0; i < kMostSteps && step != nullptr && !step->inputs.empty(); ++i) {
    if (step->as<op::Reduce>() != nullptr) return x;
    step = graph.producer(step->inputs[0]);
  }
  return kNoValue;
}

}  // namespace

std::vector<bool> find_prediction_heads(const Graph& graph) {
  std::vector<bool> is_normalized(graph.values().size());
  std::vector<bool> in_head(graph.values().size());
  for (const Node& node : graph.nodes()) {
    if (const ValueId id = normalized_by(graph, node); id != kNoValue) is_normalized[id] = true;
    if (node.as<op::GridSample>() != nullptr) in_head[node.inputs[1]] = true;
  }
  for (const ValueId id : graph.outputs()) in_head[id] = !is_normalized[id];

  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    const bool is_attention = node->as<op::MatMul>() != nullptr && !graph.constant(node->inputs[1]);
    if (is_attention || node->as<op::Conv>() != nullptr || node->as<op::GridSample>() != nullptr ||
        std::ranges::none_of(node->outputs, [&](ValueId id) { return in_head[id]; })) {
      continue;
    }
    for (const ValueId id : node->inputs) in_head[id] = in_head[id] || !is_normalized[id];
  }
  return in_head;
}

}  // namespace besra::quantize
