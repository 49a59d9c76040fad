#include "graph/rewrite.hpp"
#include "passes/passes.hpp"

namespace besra {

Graph take_channels_last(const Graph& graph, int input) {
  Graph target;
  for (const ValueId id : graph.inputs()) {
    TensorType type = graph.type(id);
    if (id == graph.inputs()[input]) {
      require(type.rank() == 4, "the image input is {}, which does not have four axes", type);
      std::rotate(type.shape.begin() + 1, type.shape.begin() + 2, type.shape.end());
    }
    target.add_input(graph.value(id).name, type);
  }
  std::vector<ValueId> inputs = target.inputs();
  inputs[input] = target.add(op::Transpose{{0, 3, 1, 2}}, {inputs[input]}, "channels last");

  Rewriter rewriter(graph, std::move(target), inputs);
  for (const Node& node : graph.nodes()) rewriter.copy(node);
  return std::move(rewriter).finish();
}

}  // namespace besra
