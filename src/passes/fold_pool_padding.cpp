#include "graph/rewrite.hpp"
#include "passes/optional_passes.hpp"

namespace besra {
namespace {

bool ends_in_relu(const Node* node) {
  if (node == nullptr) return false;
  const op::Unary relu{op::Unary::kRelu};
  const auto* conv = node->as<op::Conv>();
  return conv == nullptr ? node->op == Op(relu)
                         : conv->activation == relu && conv->residual != op::Conv::kAfterActivation;
}

ValueId take_padding_into_pool(Rewriter& rewriter, const Node& node) {
  const Graph& source = rewriter.source();
  const auto* pool = node.as<op::Pool>();
  if (pool == nullptr || pool->kind != op::Pool::kMax) return kNoValue;
  const Node* padded = source.produced_by<op::Pad>(node.inputs[0]);
  if (padded == nullptr) return kNoValue;
  const op::Pad& pad = *padded->as<op::Pad>();
  const TensorType& map = source.type(padded->inputs[0]);
  if (!(pad.value <= 0) || !is_float(map.dtype) || map.size() == 0 ||
      !ends_in_relu(source.producer(padded->inputs[0])) ||
      pad.before[0] + pad.after[0] + pad.before[3] + pad.after[3] != 0) {
    return kNoValue;
  }
  op::Window window = pool->window;
  for (const int axis : {0, 1}) {
    const int64_t before = window.pad_before[axis] + pad.before[axis + 1];
    const int64_t after = window.pad_after[axis] + pad.after[axis + 1];
    // Each window must keep a pixel of the map.
    if (window.dilation[axis] != 1 || std::max(before, after) >= window.size[axis]) return kNoValue;
    window.pad_before[axis] = static_cast<int>(before);
    window.pad_after[axis] = static_cast<int>(after);
  }
  return rewriter.target().add(op::Pool{op::Pool::kMax, window}, {rewriter(padded->inputs[0])},
                               node.name);
}

}  // namespace

Graph fold_pool_padding(const Graph& graph) { return rewrite(graph, take_padding_into_pool); }

}  // namespace besra
