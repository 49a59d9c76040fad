#include "graph/rewrite.hpp"
#include "passes/passes.hpp"
#include "reference/reference.hpp"

namespace besra {

Graph matmul_to_conv(const Graph& graph) {
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    if (node.as<op::MatMul>() == nullptr) return kNoValue;
    const Tensor& matrix = graph.constant(node.inputs[1]);
    const int64_t elements = graph.type(node.inputs[0]).size();
    if (!matrix || matrix.dtype() != DType::kF32 || matrix.size() == 0 || elements == 0) {
      return kNoValue;
    }
    const int64_t depth = matrix.shape().end()[-2];
    const int64_t filters = matrix.shape().back();
    if (matrix.size() != depth * filters) return kNoValue;

    Graph& target = rewriter.target();
    const ValueId rows = target.add(op::Reshape{{1, 1, elements / depth, depth}},
                                    {rewriter(node.inputs[0])}, node.name);
    const ValueId weights =
        reference::add_or_fold(target, op::Transpose{{1, 0, 2, 3}},
                               {target.add_constant(matrix.reshaped({depth, filters, 1, 1}))});
    const ValueId bias = target.add_constant(Tensor(DType::kF32, {filters}));
    const ValueId product = target.add(op::Conv{}, {rows, weights, bias}, node.name);
    return target.add(op::Reshape{graph.shape(node.output())}, {product}, node.name);
  });
}

}  // namespace besra
