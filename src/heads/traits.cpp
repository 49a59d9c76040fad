#include "heads/traits.hpp"

#include "heads/trace.hpp"

namespace besra::heads {

bool contains(const Graph& graph, op::Unary::Kind kind) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return node.as<op::Unary>() != nullptr && node.as<op::Unary>()->kind == kind;
  });
}

bool uses_silu(const Graph& graph) {
  const Tracer tracer(graph);
  const auto gates = [&](ValueId gate, ValueId x) {
    const Node* node = graph.produced_by<op::Unary>(tracer.origin({gate, 0}).value);
    return node != nullptr && node->as<op::Unary>()->kind == op::Unary::kSigmoid &&
           tracer.origin({node->inputs[0], 0}) == tracer.origin({x, 0});
  };
  return contains(graph, op::Unary::kSilu) ||
         std::ranges::any_of(graph.nodes(), [&](const Node& node) {
           const auto* binary = node.as<op::Binary>();
           return binary != nullptr && binary->kind == op::Binary::kMul &&
                  graph.type(node.output()).size() > 0 &&
                  (gates(node.inputs[0], node.inputs[1]) || gates(node.inputs[1], node.inputs[0]));
         });
}

bool embeds_patches(const Graph& graph) {
  constexpr int kSmallestPatch = 14;
  return std::ranges::any_of(graph.nodes(), [](const Node& node) {
    const auto* conv = node.as<op::Conv>();
    return conv != nullptr && conv->window.size == conv->window.stride &&
           conv->window.size[0] >= kSmallestPatch;
  });
}

}  // namespace besra::heads
