#include "graph/rewrite.hpp"
#include "passes/constants.hpp"
#include "passes/passes.hpp"
#include "passes/strided_view.hpp"

namespace besra {

Graph narrow_broadcasts(const Graph& graph) {
  return simplify(rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    const bool has_coding =
        node.as<op::Quantize>() != nullptr || node.as<op::Dequantize>() != nullptr;
    if (!is_elementwise(node) || has_coding) return kNoValue;
    const MoveWriter write{rewriter.target(), node.name};
    std::vector<ValueId> inputs = rewriter(node.inputs);
    for (ValueId& id : inputs) {
      if (const Node* expand = write.graph.produced_by<op::Expand>(id)) {
        id = expand->inputs[0];
      } else if (const Tensor& constant = write.graph.constant(id)) {
        const Tensor narrow = without_repeats(constant);
        if (narrow.size() < constant.size()) id = write.graph.add_constant(narrow);
      }
    }
    return write.expand(write.add(node.op, inputs), graph.shape(node.output()));
  }));
}

}  // namespace besra
