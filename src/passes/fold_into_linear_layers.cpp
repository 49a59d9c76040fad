#include <cmath>
#include <map>

#include "graph/rewrite.hpp"
#include "passes/constants.hpp"
#include "passes/passes.hpp"

namespace besra {
namespace {

/// Folding must leave weights and biases well within FP16's range.
constexpr float kLargestFolded = 1e4F;

/// What reads a value, directly or through reshapes. The layers keep its last axis.
struct LinearReaders {
  std::vector<const Node*> layers;
  std::vector<const Node*> quantizers;  ///< With constant scales.
  bool has_others = false;
};

std::vector<LinearReaders> find_linear_readers(const Graph& graph) {
  std::vector<LinearReaders> readers(graph.values().size());
  std::vector<ValueId> origin(readers.size());
  for (ValueId id = 0; id < std::ssize(origin); ++id) origin[id] = id;
  for (const Node& node : graph.nodes()) {
    if (node.as<op::Reshape>() != nullptr) {
      origin[node.output()] = origin[node.inputs[0]];
      continue;
    }
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId id = origin[node.inputs[i]];
      if (i == 0 && is_linear_layer(graph, node) && !graph.shape(id).empty() &&
          graph.shape(id).back() == graph.shape(node.inputs[0]).back()) {
        readers[id].layers.push_back(&node);
      } else if (i == 0 && node.as<op::Quantize>() != nullptr && graph.constant(node.inputs[1])) {
        readers[id].quantizers.push_back(&node);
      } else {
        readers[id].has_others = true;
      }
    }
  }
  for (const ValueId id : graph.outputs()) readers[origin[id]].has_others = true;
  return readers;
}

/// The weights and bias with which `layer` gives for x what it gave for x scale + shift.
std::optional<std::array<Tensor, 2>> fold_input_affine(const Graph& graph, const Node& layer,
                                                       std::span<const float> scale,
                                                       std::span<const float> shift) {
  const Tensor& old = graph.constant(layer.inputs[1]);
  const Tensor weights(DType::kF32, old.shape());
  const Tensor bias = graph.constant(layer.inputs[2]).clone();
  const float* from = old.values<float>().data();
  float* to = weights.values<float>().data();
  const float* factors = scale.data();
  const float* shifts = shift.data();
  const std::size_t depth = scale.size();
  bool fits = true;
  for (float& sum : bias.values<float>()) {
    double added = 0;
    for (std::size_t c = 0; c < depth; ++c) {
      added += double{from[c]} * shifts[c];
      to[c] = from[c] * factors[c];
      fits &= -kLargestFolded <= to[c] && to[c] <= kLargestFolded;
    }
    fits &= std::abs(added) <= kLargestFolded;
    sum = static_cast<float>(sum + added);
    from += depth;
    to += depth;
  }
  return fits ? std::optional(std::array{weights, bias}) : std::nullopt;
}

/// x sigmoid(factor x), which is SiLU(factor x) / factor. CLIP's QuickGELU has a factor of 1.702.
std::optional<Scaling> match_swish(const Graph& graph, const Node& node) {
  if (node.op != Op(op::Binary{op::Binary::kMul})) return std::nullopt;
  for (const int side : {0, 1}) {
    const Node* gate = graph.producer(node.inputs[side]);
    if (gate == nullptr || gate->op != Op(op::Unary{op::Unary::kSigmoid})) continue;
    const Node* scaled = graph.producer(gate->inputs[0]);
    const auto scaling = scaled != nullptr ? match_scaling(graph, *scaled) : std::nullopt;
    // A factor far from 1 would move the values out of FP16's range.
    if (scaling && scaling->x == node.inputs[1 - side] && 0.25F <= scaling->factor &&
        scaling->factor <= 4) {
      return scaling;
    }
  }
  return std::nullopt;
}

class LinearFolder {
 public:
  explicit LinearFolder(const Graph& graph) : graph_(graph), readers_(find_linear_readers(graph)) {}

  ValueId operator()(Rewriter& rewriter, const Node& node) {
    Graph& target = rewriter.target();
    if (const auto folded = folded_.extract(&node)) {
      std::vector<ValueId> inputs = rewriter(node.inputs);
      for (const int i : {1, 2}) inputs[i] = target.add_constant(folded.mapped()[i - 1]);
      return target.add(node.op, inputs, node.name);
    }
    if (const auto factor = step_factors_.extract(&node)) {
      std::vector<ValueId> inputs = rewriter(node.inputs);
      const Tensor steps = target.constant(inputs[1]).clone();
      for (float& step : steps.values<float>()) step *= factor.mapped();
      inputs[1] = target.add_constant(steps);
      return target.add(node.op, inputs, node.name);
    }
    const LinearReaders& readers = readers_[node.output()];
    const Shape& shape = graph_.shape(node.output());
    if (readers.has_others || shape.empty() ||
        (readers.layers.empty() && readers.quantizers.empty()))
      return kNoValue;
    const std::optional<Scaling> swish = match_swish(graph_, node);
    if (!swish && node.as<op::LayerNorm>() == nullptr) return kNoValue;
    const std::vector<float> ones(shape.back(), 1);
    const std::vector<float> zeros(shape.back(), 0);

    if (swish) {
      if (!fold(readers, std::vector(ones.size(), 1 / swish->factor), zeros)) return kNoValue;
      for (const Node* quantizer : readers.quantizers) step_factors_[quantizer] = swish->factor;
      const ValueId factor =
          target.add_constant(make_tensor<float>(Shape(shape.size(), 1), {swish->factor}));
      const ValueId scaled =
          target.add(op::Binary{op::Binary::kMul}, {rewriter(swish->x), factor}, node.name);
      return target.add(op::Unary{op::Unary::kSilu}, {scaled}, node.name);
    }

    if (!readers.quantizers.empty()) return kNoValue;
    const Tensor& scale = graph_.constant(node.inputs[1]);
    const Tensor& bias = graph_.constant(node.inputs[2]);
    if (!scale || !bias || is_plain_norm(graph_, node) ||
        !fold(readers, scale.values<float>(), bias.values<float>())) {
      return kNoValue;
    }
    return target.add(node.op,
                      {rewriter(node.inputs[0]), target.add_constant(make_vector(ones)),
                       target.add_constant(make_vector(zeros))},
                      node.name);
  }

 private:
  /// Into all of the layers or into none.
  bool fold(const LinearReaders& readers, std::span<const float> scale,
            std::span<const float> shift) {
    std::map<const Node*, std::array<Tensor, 2>> all;
    for (const Node* layer : readers.layers) {
      const auto folded = fold_input_affine(graph_, *layer, scale, shift);
      if (!folded) return false;
      all[layer] = *folded;
    }
    folded_.merge(all);
    return true;
  }

  const Graph& graph_;
  std::vector<LinearReaders> readers_;
  std::map<const Node*, std::array<Tensor, 2>> folded_;
  /// How much larger the input of a Quantize has become.
  std::map<const Node*, float> step_factors_;
};

}  // namespace

Graph fold_into_linear_layers(const Graph& graph) { return rewrite(graph, LinearFolder(graph)); }

}  // namespace besra
