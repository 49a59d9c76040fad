// Lowering folds quantised weights to floats, and batch norm may scale them. So the integers are
// found again here, as the grid that each filter lies on.
#include <cmath>

#include "graph/rewrite.hpp"
#include "passes/quantization.hpp"

namespace besra {
namespace {

/// Sums of this many products of extreme values still fit 32 bits.
constexpr int64_t kLongestSum = 1 << 16;
/// How far a weight may be from the grid, in steps: far above the rounding of floats, and far below
/// anything that shows in a result.
constexpr float kOffGrid = 1e-3F;

bool fits_grid(std::span<const float> filter, float steps_per_unit, std::int8_t* out) {
  for (const float weight : filter) {
    const float steps = weight * steps_per_unit;
    if (!(steps > -128.5F && steps < 127.5F)) return false;
    const int whole = static_cast<int>(steps + 128.5F) - 128;
    if (std::abs(steps - static_cast<float>(whole)) > kOffGrid) return false;
    *out++ = static_cast<std::int8_t>(whole);
  }
  return true;
}

/// Finds i8 integers and a scale whose product is `filter`. Writes the first and returns the
/// second.
std::optional<float> find_grid(std::span<const float> filter, std::int8_t* out) {
  float largest = 0;
  for (const float weight : filter) largest = std::max(largest, std::abs(weight));
  if (largest == 0) largest = 1;
  for (int steps = 128; steps > 0; --steps) {
    const auto count = static_cast<float>(steps);
    if (fits_grid(filter, count / largest, out)) return largest / count;
  }
  // A negative scale of a batch norm turns -128 into 128.
  return fits_grid(filter, -128 / largest, out) ? std::optional(largest / -128) : std::nullopt;
}

/// The i8 weights that take the integers of an input with `scales`; fills in conv's sum scales.
Tensor integer_weights(const Tensor& weights, const std::vector<float>& scales, op::Conv& conv) {
  const Shape& shape = weights.shape();
  const int64_t taps = shape[2] * shape[3];
  const int64_t depth = shape[1] * taps;
  if (depth > kLongestSum) return {};
  Tensor integers(DType::kI8, shape);
  std::int8_t* out = integers.values<std::int8_t>().data();
  const float* from = weights.values<float>().data();
  std::vector<float> filter(depth);
  for (int64_t o = 0; o < shape[0]; ++o) {
    const float* scale = &scales[o / (shape[0] / conv.groups) * shape[1]];
    for (int64_t i = 0; i < depth; ++scale) {
      for (const int64_t end = i + taps; i < end; ++i) filter[i] = *from++ * *scale;
    }
    const std::optional<float> step = find_grid(filter, out + o * depth);
    if (!step) return {};
    conv.integers.sum_scales.push_back(*step);
  }
  return integers;
}

/// Whether the node is a reshape that keeps the last axis.
bool keeps_rows(const Graph& graph, const Node* node) {
  if (node == nullptr || node->as<op::Reshape>() == nullptr) return false;
  const Shape& from = graph.shape(node->inputs[0]);
  const Shape& to = graph.shape(node->output());
  return !from.empty() && !to.empty() && from.back() == to.back();
}

class Fuser {
 public:
  explicit Fuser(const IntegerRules& rules) : rules_(rules) {}

  ValueId operator()(Rewriter& rewriter, const Node& node) const {
    Graph& target = rewriter.target();
    if (node.as<op::Conv>() != nullptr) {
      Node conv{node.op, rewriter(node.inputs)};
      if (!target.constant(conv.inputs[1]) || !target.constant(conv.inputs[2])) return kNoValue;
      take_input(target, conv);
      take_residual(target, conv);
      return target.add(conv.op, conv.inputs, node.name);
    }
    return node.as<op::Quantize>() != nullptr ? take_output(rewriter, node) : kNoValue;
  }

 private:
  ValueId take_output(Rewriter& rewriter, const Node& quantize) const {
    const Graph& source = rewriter.source();
    Graph& target = rewriter.target();
    // A linear layer is a convolution between reshapes that keep its rows.
    ValueId sums = quantize.inputs[0];
    while (rewriter.uses(sums) == 1 && keeps_rows(source, source.producer(sums))) {
      sums = source.producer(sums)->inputs[0];
    }
    if (rewriter.uses(sums) != 1) return kNoValue;
    const Node* producer = target.produced_by<op::Conv>(rewriter(sums));
    const std::optional<op::Coding> coding = coding_of(source, quantize);
    if (producer == nullptr || !coding || coding->dtype != rules_.dtype ||
        !target.constant(producer->inputs[1]) || !target.constant(producer->inputs[2])) {
      return kNoValue;
    }
    Node conv = *producer;
    std::get<op::Conv>(conv.op).integers.output = *coding;
    if (!accepts(target, conv)) return kNoValue;
    const ValueId rounded = target.add(conv.op, conv.inputs, conv.name);
    const Shape& shape = source.shape(quantize.output());
    return target.shape(rounded) == shape
               ? rounded
               : target.add(op::Reshape{shape}, {rounded}, quantize.name);
  }

  bool accepts(const Graph& graph, const Node& conv) const {
    return rules_.accepts(*conv.as<op::Conv>(), graph.types(conv.inputs));
  }

  void take_input(Graph& graph, Node& node) const {
    const std::optional<Coded> x = as_coded(graph, node.inputs[0]);
    if (!x || x->coding.dtype != rules_.dtype) return;
    Node changed = node;
    auto& conv = std::get<op::Conv>(changed.op);
    const Tensor weights = integer_weights(graph.constant(node.inputs[1]), x->coding.scales, conv);
    if (!weights) return;
    conv.integers.input_zero = x->coding.zero;
    changed.inputs[0] = x->stored;
    changed.inputs[1] = graph.add_constant(weights);
    if (accepts(graph, changed)) node = std::move(changed);
  }

  void take_residual(const Graph& graph, Node& node) const {
    if (node.inputs.size() < 4) return;
    const std::optional<Coded> residual = as_coded(graph, node.inputs[3]);
    if (!residual || residual->coding.dtype != rules_.dtype) return;
    Node changed = node;
    std::get<op::Conv>(changed.op).integers.residual = residual->coding;
    changed.inputs[3] = residual->stored;
    if (accepts(graph, changed)) node = std::move(changed);
  }

  const IntegerRules& rules_;
};

}  // namespace

Graph fuse_quantization(const Graph& graph, const IntegerRules& rules) {
  const auto dequantizes = [](const Node& node) { return node.as<op::Dequantize>() != nullptr; };
  if (std::ranges::none_of(graph.nodes(), dequantizes)) return graph;
  return rewrite(sink_dequantization(graph, rules.dtype), Fuser(rules));
}

}  // namespace besra
