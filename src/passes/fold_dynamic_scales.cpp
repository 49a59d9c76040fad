#include "graph/rewrite.hpp"
#include "passes/constants.hpp"
#include "passes/passes.hpp"

namespace besra {
namespace {

const Op kMultiply = op::Binary{op::Binary::kMul};

/// A product of one computed number and a constant.
struct Factors {
  ValueId computed;
  ValueId constant;
};

/// Whether the node gives its input's numbers in the same order, as any view of a vector does.
bool keeps_order(const Graph& graph, const Node& node) {
  const TensorType& type = graph.type(node.output());
  return node.as<op::Reshape>() != nullptr ||
         (node.as<op::Transpose>() != nullptr && std::ranges::count(type.shape, type.size()) > 0);
}

std::optional<Factors> match_factors(const Graph& graph, ValueId id) {
  const Node* product = graph.producer(id);
  while (product != nullptr && keeps_order(graph, *product))
    product = graph.producer(product->inputs[0]);
  if (product == nullptr || product->op != kMultiply) return std::nullopt;
  for (const int side : {0, 1}) {
    const Factors factors{product->inputs[side], product->inputs[1 - side]};
    if (graph.type(factors.computed).size() == 1 && graph.constant(factors.constant)) {
      return factors;
    }
  }
  return std::nullopt;
}

/// Whether scaling the node's first input scales its output alike.
bool is_linear(const Graph& graph, const Node& node) {
  if (const auto* conv = node.as<op::Conv>()) {
    const Tensor& bias = graph.constant(node.inputs[2]);
    return conv->activation.kind == op::Unary::kIdentity &&
           conv->residual == op::Conv::kNoResidual && bias &&
           std::ranges::count(bias.values<float>(), 0.0F) == bias.size();
  }
  return node.as<op::MatMul>() != nullptr || node.as<op::Reshape>() != nullptr ||
         node.as<op::Transpose>() != nullptr;
}

/// The nodes from an unscaled Dequantize to `id`, if all that follow it are linear.
std::vector<const Node*> match_chain(const Graph& graph, ValueId id) {
  std::vector<const Node*> chain;
  for (const Node* node = graph.producer(id); node != nullptr;
       node = graph.producer(node->inputs[0])) {
    chain.insert(chain.begin(), node);
    if (node->as<op::Dequantize>() != nullptr && scalar_constant(graph, node->inputs[1]) == 1.0F) {
      return chain;
    }
    if (!is_linear(graph, *node)) break;
  }
  return {};
}

ValueId move_scale(Rewriter& rewriter, const Node& node) {
  if (node.op != kMultiply) return kNoValue;
  const Graph& source = rewriter.source();
  const std::optional<Factors> factors = match_factors(source, node.inputs[1]);
  if (!factors) return kNoValue;
  const std::vector<const Node*> chain = match_chain(source, node.inputs[0]);
  if (chain.empty()) return kNoValue;

  Graph& target = rewriter.target();
  ValueId value = target.add(op::Reshape{source.shape(chain.front()->inputs[1])},
                             {rewriter(factors->computed)}, node.name);
  for (const Node* step : chain) {
    std::vector<ValueId> inputs = rewriter(step->inputs);
    inputs[step == chain.front() ? 1 : 0] = value;
    value = target.add(step->op, std::move(inputs), step->name);
  }
  const Tensor rest = source.constant(factors->constant).reshaped(source.shape(node.inputs[1]));
  return target.add(kMultiply, {value, target.add_constant(rest)}, node.name);
}

}  // namespace

Graph fold_dynamic_scales(const Graph& graph) { return rewrite(graph, move_scale); }

}  // namespace besra
