#include "graph/rewrite.hpp"
#include "passes/optional_passes.hpp"

namespace besra {
namespace {

op::Window centred_square(int radius) {
  return {.size = {2 * radius + 1, 2 * radius + 1},
          .pad_before = {radius, radius},
          .pad_after = {radius, radius}};
}

/// Half the side of a maximum over a centred square at a stride of 1; 0 for any other node.
int radius_of(const Node& node) {
  const auto* pool = node.as<op::Pool>();
  if (pool == nullptr || pool->kind != op::Pool::kMax) return 0;
  const int radius = pool->window.size[0] / 2;
  return pool->window == centred_square(radius) ? radius : 0;
}

ValueId pool_from_smaller_pool(Rewriter& rewriter, const Node& node) {
  const int radius = radius_of(node);
  const Node* smaller = nullptr;
  for (const Node* other = rewriter.source().nodes().data(); radius > 0 && other != &node;
       ++other) {
    if (other->inputs == node.inputs && radius_of(*other) < radius &&
        radius_of(*other) > (smaller != nullptr ? radius_of(*smaller) : 0)) {
      smaller = other;
    }
  }
  if (smaller == nullptr) return kNoValue;
  return rewriter.target().add(
      op::Pool{op::Pool::kMax, centred_square(radius - radius_of(*smaller))},
      {rewriter(smaller->output())}, node.name);
}

}  // namespace

Graph chain_max_pools(const Graph& graph) { return rewrite(graph, pool_from_smaller_pool); }

}  // namespace besra
