#include "core/limits.hpp"
#include "graph/rewrite.hpp"
#include "passes/axis_order.hpp"
#include "passes/passes.hpp"
#include "reference/reference.hpp"

namespace besra {
namespace {

/// The left operand of a product: `value`, whose rows of `shape` are each transposed by `order`.
struct LeftOperand {
  ValueId value;
  Shape shape;
  AxisOrder order;
};

/// Looks through a transpose within rows of `depth`, as when a channels-last image is flattened in
/// the source's order. The weights can take that order instead.
LeftOperand left_operand(const Rewriter& rewriter, ValueId id, int64_t depth) {
  const Graph& graph = rewriter.source();
  LeftOperand plain{id, {depth}, {0}};
  if (const Node* reshape = graph.produced_by<op::Reshape>(id)) {
    if (rewriter.uses(id) != 1) return plain;
    id = reshape->inputs[0];
  }
  const Node* transpose = graph.produced_by<op::Transpose>(id);
  if (transpose == nullptr || rewriter.uses(id) != 1) return plain;
  const Shape& shape = graph.shape(transpose->inputs[0]);
  const AxisOrder& order = transpose->as<op::Transpose>()->order;
  const auto rank = static_cast<int>(shape.size());
  for (int first = 0; first < rank; ++first) {
    if (extent_between(shape, first, rank) == depth && rank - first < limits::kTensorRank) {
      LeftOperand found{transpose->inputs[0], {shape.begin() + first, shape.end()}, {}};
      for (int axis = first; axis < rank; ++axis) found.order.push_back(order[axis] - first);
      return found;
    }
    if (order[first] != first) break;
  }
  return plain;
}

}  // namespace

Graph matmul_to_conv(const Graph& graph, Declined* declined) {
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    if (node.as<op::MatMul>() == nullptr) return kNoValue;
    const Tensor& matrix = graph.constant(node.inputs[1]);
    const int64_t elements = graph.type(node.inputs[0]).size();
    if (!matrix || matrix.size() == 0 || elements == 0) return kNoValue;
    if (matrix.dtype() != DType::kF32) {
      return decline(declined, node, "not made a convolution: its weights are not floats");
    }
    const int64_t depth = matrix.shape().end()[-2];
    const int64_t filters = matrix.shape().back();
    if (matrix.size() != depth * filters) {
      return decline(declined, node, "not made a convolution: it has a batch of weight matrices");
    }

    // One transpose puts the filters first, and their weights in the order of the stored rows.
    const LeftOperand left = left_operand(rewriter, node.inputs[0], depth);
    Shape split = permuted(left.shape, left.order);
    split.push_back(filters);
    AxisOrder order = inverse(left.order);
    order.insert(order.begin(), static_cast<int>(left.order.size()));
    const Tensor stored = matrix.reshaped(split);
    const Tensor weights = reference::evaluate(op::Transpose{order}, {&stored, 1}).front();

    Graph& target = rewriter.target();
    const ValueId rows =
        target.add(op::Reshape{{1, 1, elements / depth, depth}}, {rewriter(left.value)}, node.name);
    const ValueId product =
        target.add(op::Conv{},
                   {rows, target.add_constant(weights.reshaped({filters, depth, 1, 1})),
                    target.add_constant(Tensor(DType::kF32, {filters}))},
                   node.name);
    return target.add(op::Reshape{graph.shape(node.output())}, {product}, node.name);
  });
}

}  // namespace besra
