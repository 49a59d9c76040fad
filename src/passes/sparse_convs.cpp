#include "passes/sparse_convs.hpp"

#include <algorithm>

namespace besra {

std::vector<bool> find_sparse_convs(const Graph& graph, const std::vector<bool>& sparse_outputs,
                                    const std::function<bool(const Node&)>& takes) {
  std::vector<bool> is_sparse(graph.nodes().size());
  std::vector<bool> is_needed_whole(graph.values().size());
  for (std::size_t i = 0; i < graph.outputs().size(); ++i) {
    const ValueId id = graph.outputs()[i];
    // An output that is an input, a constant or a repeat is filled only after the run, which is too
    // late to choose cells by it.
    if (graph.producer(id) == nullptr || std::ranges::count(graph.outputs(), id) > 1)
      return is_sparse;
    is_needed_whole[id] = i >= sparse_outputs.size() || !sparse_outputs[i];
  }
  for (auto i = std::ssize(graph.nodes()) - 1; i >= 0; --i) {
    const Node& node = graph.nodes()[i];
    const auto* conv = node.as<op::Conv>();
    is_sparse[i] = conv != nullptr && conv->residual == op::Conv::kNoResidual &&
                   graph.shape(node.output())[0] == 1 && !is_needed_whole[node.output()] &&
                   takes(node);
    for (std::size_t k = is_sparse[i] ? 1 : 0; k < node.inputs.size(); ++k)
      is_needed_whole[node.inputs[k]] = true;
  }
  return is_sparse;
}

}  // namespace besra
