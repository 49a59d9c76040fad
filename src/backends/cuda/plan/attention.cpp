#include "backends/cuda/plan/attention.hpp"

#include <algorithm>
#include <numeric>

namespace besra::cuda {
namespace {

/// A head's queries and sums are held in registers.
constexpr int64_t kWidestHead = 128;
constexpr int kLongestChain = 16;

bool swaps_last_axes(const Node& node) {
  const auto* transpose = node.as<op::Transpose>();
  if (transpose == nullptr || transpose->order.size() < 2) return false;
  std::vector<int> swapped(transpose->order.size());
  std::iota(swapped.begin(), swapped.end(), 0);
  std::swap(swapped.back(), swapped.end()[-2]);
  return transpose->order == swapped;
}

bool keeps_matrices(const Graph& graph, const Node& node) {
  if (node.as<op::Reshape>() == nullptr) return false;
  const Shape& from = graph.shape(node.inputs[0]);
  const Shape& to = graph.shape(node.output());
  return from.size() >= 2 && std::equal(to.end() - 2, to.end(), from.end() - 2);
}

bool is_elementwise(const Node& node) {
  return node.as<op::Unary>() != nullptr || node.as<op::Binary>() != nullptr ||
         node.as<op::Select>() != nullptr;
}

/// Walks from the weights that the second MatMul reads back to the first MatMul.
class Matcher {
 public:
  Matcher(const Graph& graph, const std::vector<int>& uses) : graph_(graph), uses_(uses) {}

  std::optional<Attention> follow(Attention found, Attention::Matrices at) const {
    const Node* node = graph_.producer(at.id);
    if (node == nullptr || uses_[at.id] != 1 || found.inner.size() > kLongestChain) return {};
    found.inner.push_back(at.id);
    const ValueId first = node->inputs[0];
    if (swaps_last_axes(*node)) return follow(found, {first, !at.transposed});
    if (keeps_matrices(graph_, *node)) return follow(found, {first, at.transposed});

    if (found.scores.id == kNoValue) {
      const auto* softmax = node->as<op::Softmax>();
      const int key_axis = graph_.type(at.id).rank() - (at.transposed ? 2 : 1);
      if (softmax == nullptr || softmax->axis != key_axis) return {};
      found.scores = {first, at.transposed};
      return follow(found, found.scores);
    }
    if (node->as<op::MatMul>() != nullptr) {
      found.product = at.id;
      found.queries = {first, false};
      found.keys = {node->inputs[1], true};
      if (at.transposed) std::swap(found.queries, found.keys);
      return found;
    }
    if (!is_elementwise(*node)) return {};
    for (const ValueId input : node->inputs) {
      if (graph_.shape(input) != graph_.shape(at.id)) continue;
      if (auto result = follow(found, {input, at.transposed})) return result;
    }
    return {};
  }

 private:
  const Graph& graph_;
  const std::vector<int>& uses_;
};

int64_t columns_of(const Graph& graph, Attention::Matrices matrices) {
  return graph.shape(matrices.id).end()[matrices.transposed ? -2 : -1];
}

}  // namespace

std::optional<Attention> match_attention(const Graph& graph, const std::vector<int>& uses,
                                         const Node& matmul) {
  const Shape& result = graph.shape(matmul.output());
  for (const bool transposed : {false, true}) {
    const ValueId weights = matmul.inputs[transposed ? 1 : 0];
    if (!std::equal(result.begin(), result.end() - 2, graph.shape(weights).begin())) continue;
    const Attention ends{.values = {matmul.inputs[transposed ? 0 : 1], transposed},
                         .output = {matmul.output(), transposed}};
    auto found = Matcher(graph, uses).follow(ends, {weights, transposed});
    if (found && graph.type(found->queries.id).size() > 0 && graph.type(weights).size() > 0 &&
        columns_of(graph, found->queries) <= kWidestHead &&
        columns_of(graph, found->values) <= kWidestHead) {
      return found;
    }
  }
  return {};
}

}  // namespace besra::cuda
