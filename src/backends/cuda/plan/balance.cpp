#include "backends/cuda/plan/balance.hpp"

#include <cmath>

#include "backends/cuda/plan/fusion.hpp"
#include "graph/rewrite.hpp"

namespace besra::cuda {
namespace {

/// Beyond this, the weights on one side might leave FP32's range.
constexpr int kLargestExponent = 60;

bool is_float_conv(const Graph& graph, const Node& node) {
  return is_tuned_conv(graph, node) && node.as<op::Conv>()->integers == op::Integers{};
}

/// Whether a positive factor on the weights and the bias is one on the result.
bool is_homogeneous(const op::Conv& conv) {
  using enum op::Unary::Kind;
  const op::Unary::Kind kind = conv.activation.kind;
  return conv.residual == op::Conv::kNoResidual &&
         (kind == kIdentity || kind == kRelu || kind == kLeakyRelu);
}

/// By ValueId: whether a value can take any scale, since all its readers can undo that.
std::vector<bool> find_scalable(const Graph& graph) {
  std::vector<bool> is_scalable(graph.values().size(), true);
  for (const ValueId id : graph.outputs()) is_scalable[id] = false;
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    const bool undoes = node->as<op::Reshape>() != nullptr ? is_scalable[node->output()]
                                                           : is_float_conv(graph, *node);
    for (std::size_t i = undoes ? 1 : 0; i < node->inputs.size(); ++i) {
      is_scalable[node->inputs[i]] = false;
    }
  }
  return is_scalable;
}

Tensor times_power_of_two(const Tensor& tensor, int exponent) {
  Tensor result = tensor.clone();
  for (float& x : result.values<float>()) x = std::ldexp(x, exponent);
  return result;
}

}  // namespace

Graph balance_gains(const Graph& graph) {
  const std::vector<bool> is_scalable = find_scalable(graph);
  const auto is_candidate = [&](const Node& node) {
    return is_float_conv(graph, node) && is_homogeneous(*node.as<op::Conv>()) &&
           is_scalable[node.output()];
  };
  if (std::ranges::none_of(graph.nodes(), is_candidate)) return graph;

  const std::vector<double> sizes = estimate_sizes(graph);
  std::vector<int> exponents(sizes.size());  // Of the factor that each value is stored with.
  return rewrite(graph, [&](Rewriter& rewriter, const Node& node) {
    int& exponent = exponents[node.output()];
    if (node.as<op::Reshape>() != nullptr) exponent = exponents[node.inputs[0]];
    if (!is_float_conv(graph, node)) return kNoValue;
    const double size = sizes[node.output()];
    const bool is_outside = size < kFaintestInHalf || size > kLargestInHalf;
    if (is_candidate(node) && is_outside && std::abs(std::log2(size)) <= kLargestExponent) {
      exponent = -std::ilogb(size);
    }
    const int incoming = exponents[node.inputs[0]];
    if (exponent == 0 && incoming == 0) return kNoValue;

    Graph& target = rewriter.target();
    std::vector<ValueId> inputs = rewriter(node.inputs);
    inputs[1] = target.add_constant(
        times_power_of_two(graph.constant(node.inputs[1]), exponent - incoming));
    inputs[2] = target.add_constant(times_power_of_two(graph.constant(node.inputs[2]), exponent));
    return target.add(node.op, inputs, node.name);
  });
}

}  // namespace besra::cuda
