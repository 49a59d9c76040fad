#include "heads/traits.hpp"

#include "passes/passes.hpp"

namespace besra::heads {

bool contains(const Graph& graph, op::Unary::Kind kind) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return node.as<op::Unary>() != nullptr && node.as<op::Unary>()->kind == kind;
  });
}

bool uses_silu(const Graph& graph) {
  return contains(recognize_activations(graph), op::Unary::kSilu);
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
