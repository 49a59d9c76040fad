#include "heads/traits.hpp"

#include "heads/trace.hpp"

namespace besra::heads {

bool contains(const Graph& graph, op::Unary::Kind kind) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return node.as<op::Unary>() != nullptr && node.as<op::Unary>()->kind == kind;
  });
}

bool mostly(const Graph& graph, op::Unary::Kind activation) {
  using enum op::Unary::Kind;
  const Tracer tracer(graph);
  const auto gates = [&](ValueId gate, ValueId x) {
    const Node* node = graph.produced_by<op::Unary>(tracer.origin({gate, 0}).value);
    return node != nullptr && node->as<op::Unary>()->kind == kSigmoid &&
           tracer.origin({node->inputs[0], 0}) == tracer.origin({x, 0});
  };
  int lead = 0;
  for (const Node& node : graph.nodes()) {
    op::Unary::Kind kind = node.as<op::Unary>() != nullptr ? node.as<op::Unary>()->kind : kIdentity;
    const auto* binary = node.as<op::Binary>();
    if (binary != nullptr && binary->kind == op::Binary::kMul &&
        graph.type(node.output()).size() > 0 &&
        (gates(node.inputs[0], node.inputs[1]) || gates(node.inputs[1], node.inputs[0]))) {
      kind = kSilu;
    }
    constexpr std::array kActivations{kRelu, kLeakyRelu, kSilu, kMish, kHardSwish};
    if (std::ranges::count(kActivations, kind) > 0) lead += kind == activation ? 1 : -1;
  }
  return lead > 0;
}

bool halves_by_pooling(const Graph& graph) {
  constexpr int kFewestPools = 3;
  return std::ranges::count_if(graph.nodes(), [](const Node& node) {
           const auto* pool = node.as<op::Pool>();
           return pool != nullptr && pool->window.size[0] == 2 && pool->window.stride[0] == 2;
         }) >= kFewestPools;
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
