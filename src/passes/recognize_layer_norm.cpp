// Before opset 17 a layer norm is written out. Its squares overflow FP16 unless it is one kernel.
#include "graph/rewrite.hpp"
#include "passes/constants.hpp"
#include "passes/passes.hpp"

namespace besra {
namespace {

/// Each of these gives the first input of the value's producer, or kNoValue if that is another
/// operator. They pass kNoValue on, so they chain.
class Reader {
 public:
  explicit Reader(const Graph& graph) : graph_(graph) {}

  ValueId input_of(const Op& op, ValueId id, int index = 0) const {
    const Node* node = id == kNoValue ? nullptr : graph_.producer(id);
    return node != nullptr && node->op == op ? node->inputs[index] : kNoValue;
  }

  ValueId row_mean_of(ValueId id) const {
    if (id == kNoValue) return kNoValue;
    return input_of(op::Reduce{op::Reduce::kMean, {graph_.type(id).rank() - 1}}, id);
  }

  ValueId square_of(ValueId id) const {
    const op::Binary multiply{op::Binary::kMul};
    const op::Binary power{op::Binary::kPow};
    if (const ValueId exponent = input_of(power, id, 1); exponent != kNoValue) {
      return scalar_constant(graph_, exponent) == 2 ? input_of(power, id) : kNoValue;
    }
    return input_of(multiply, id, 0) == input_of(multiply, id, 1) ? input_of(multiply, id)
                                                                  : kNoValue;
  }

  /// x, where the value is x - mean(x).
  ValueId centred_of(ValueId id) const {
    const op::Binary subtract{op::Binary::kSub};
    const ValueId x = input_of(subtract, id);
    return x == row_mean_of(input_of(subtract, id, 1)) ? x : kNoValue;
  }

 private:
  const Graph& graph_;
};

ValueId recognize_normalisation(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.source();
  const Reader read(graph);
  const ValueId out = node.output();
  ValueId deviation = read.input_of(op::Binary{op::Binary::kDiv}, out, 1);
  if (deviation == kNoValue) {
    deviation = read.input_of(op::Unary{op::Unary::kReciprocal},
                              read.input_of(op::Binary{op::Binary::kMul}, out, 1));
  }
  const ValueId padded = read.input_of(op::Unary{op::Unary::kSqrt}, deviation);
  const ValueId variance = read.input_of(op::Binary{op::Binary::kAdd}, padded);
  const ValueId x = read.centred_of(read.square_of(read.row_mean_of(variance)));
  if (x == kNoValue || x != read.centred_of(node.inputs[0])) return kNoValue;
  const auto epsilon = scalar_constant(graph, graph.producer(padded)->inputs[1]);
  if (!epsilon) return kNoValue;

  Graph& target = rewriter.target();
  const int64_t length = graph.shape(x).back();
  return target.add(op::LayerNorm{*epsilon},
                    {rewriter(x), target.add_constant(make_vector(std::vector<float>(length, 1))),
                     target.add_constant(Tensor(DType::kF32, {length}))},
                    node.name);
}

ValueId absorb_affine(Rewriter& rewriter, const Node& node) {
  const auto affine = match_channel_affine(rewriter.source(), node);
  if (!affine || rewriter.uses(node.inputs[affine->operand]) != 1) return kNoValue;
  Graph& target = rewriter.target();
  const Node* producer = target.produced_by<op::LayerNorm>(rewriter(node.inputs[affine->operand]));
  if (producer == nullptr) return kNoValue;
  const Node norm = *producer;
  const Tensor scale = target.constant(norm.inputs[1]);
  const Tensor bias = target.constant(norm.inputs[2]);
  if (!scale || !bias) return kNoValue;
  return target.add(norm.op,
                    {norm.inputs[0], target.add_constant(affine->applied_to_weights(scale)),
                     target.add_constant(affine->applied_to_bias(bias))},
                    norm.name);
}

}  // namespace

Graph recognize_layer_norm(const Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, const Node& node) {
    const ValueId norm = recognize_normalisation(rewriter, node);
    return norm != kNoValue ? norm : absorb_affine(rewriter, node);
  });
}

}  // namespace besra
