#include <cstring>
#include <map>

#include "graph/rewrite.hpp"
#include "passes/passes.hpp"

namespace besra {

Graph share_constants(const Graph& graph, const Graph& other) {
  std::multimap<TensorType, Tensor> known;
  for (const Value& value : other.values()) {
    if (value.constant) known.emplace(value.type, value.constant);
  }
  Rewriter rewriter(graph);
  for (ValueId id = 0; id < std::ssize(graph.values()); ++id) {
    const Tensor& constant = graph.constant(id);
    if (!constant) continue;
    const auto [first, last] = known.equal_range(graph.type(id));
    const auto twin = std::find_if(first, last, [&](const auto& entry) {
      const void* data = entry.second.data();
      return data == constant.data() ||
             std::memcmp(data, constant.data(), constant.byte_size()) == 0;
    });
    if (twin != last) rewriter.bind(id, rewriter.target().add_constant(twin->second));
  }
  for (const Node& node : graph.nodes()) rewriter.copy(node);
  return std::move(rewriter).finish();
}

}  // namespace besra
