#include "heads/dropped.hpp"

#include <set>

#include "reference/reference.hpp"

namespace besra::heads {
namespace {

/// Whether the node is a part of the network proper, which is never dropped.
bool is_layer(const Graph& graph, const Node& node) {
  constexpr int64_t kMostBins = 64;
  if (node.as<op::MatMul>() != nullptr) return graph.shape(node.inputs[0]).back() > kMostBins;
  return node.as<op::Conv>() != nullptr || node.as<op::LayerNorm>() != nullptr ||
         node.as<op::GridSample>() != nullptr || node.as<op::RoiAlign>() != nullptr ||
         node.as<op::Custom>() != nullptr;
}

bool only_moves(const Node& node) {
  const auto is_any = [&]<class... Ops>(const Ops&...) {
    return ((node.as<Ops>() != nullptr) || ...);
  };
  return node.op == Op(op::Unary{}) ||
         is_any(op::Reshape{}, op::Transpose{}, op::Slice{}, op::Concat{}, op::Gather{},
                op::ScatterElements{}, op::Cast{}, op::Quantize{}, op::Dequantize{});
}

}  // namespace

DroppedNodes::DroppedNodes(const Graph& graph, const std::vector<ValueId>& read,
                           const std::vector<ValueId>& scores, const std::vector<ValueId>& outputs)
    : graph_(graph), wanted_(read) {
  wanted_.insert(wanted_.end(), outputs.begin(), outputs.end());
  std::set<ValueId> stops(read.begin(), read.end());
  std::set<ValueId> copies(scores.begin(), scores.end());
  for (bool moved = true; std::exchange(moved, false);) {
    std::vector<bool> needed(graph.values().size());
    for (const ValueId id : wanted_) needed[id] = true;
    nodes_.clear();
    cut_.clear();
    for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
      for (const ValueId id : node->outputs) {
        if (!needed[id]) continue;
        if (stops.contains(id) || is_layer(graph, *node)) {
          cut_.push_back(id);
        } else if (nodes_.empty() || nodes_.back() != &*node) {
          nodes_.push_back(&*node);
          for (const ValueId input : node->inputs) needed[input] = true;
        }
      }
    }
    std::ranges::copy_if(graph.inputs(), std::back_inserter(cut_),
                         [&](ValueId id) { return needed[id]; });

    // A value cannot be seeded apart from one that it is made of, so the cut moves before it.
    std::vector<bool> follows(graph.values().size());
    for (const Node& node : graph.nodes()) {
      const bool depends =
          !is_layer(graph, node) && std::ranges::any_of(node.inputs, [&](ValueId id) {
            return follows[id] || (needed[id] && graph.producer(id) != nullptr);
          });
      for (const ValueId id : node.outputs) {
        follows[id] = depends;
        if (!depends || (copies.contains(id) && !only_moves(node)) || stops.erase(id) == 0)
          continue;
        if (copies.contains(id)) copies.insert(node.inputs.begin(), node.inputs.end());
        stops.insert(node.inputs.begin(), node.inputs.end());
        moved = true;
      }
    }
  }
  std::ranges::reverse(nodes_);
}

std::map<ValueId, Tensor> DroppedNodes::run(std::map<ValueId, Tensor> values) const {
  const auto value_of = [&](ValueId id) {
    return graph_.constant(id) ? graph_.constant(id) : values.at(id);
  };
  std::map<ValueId, const Node*> last_readers;
  for (const Node* node : nodes_) {
    for (const ValueId id : node->inputs) last_readers[id] = node;
  }
  for (const ValueId id : wanted_) last_readers[id] = nullptr;
  for (const Node* node : nodes_) {
    std::vector<Tensor> tensors;
    tensors.reserve(node->inputs.size());
    for (const ValueId id : node->inputs) tensors.push_back(value_of(id));
    const bool rounds =
        (node->as<op::Quantize>() != nullptr || node->as<op::Dequantize>() != nullptr) &&
        tensors[0].dtype() == DType::kF32;
    if (!rounds) tensors = reference::evaluate(node->op, tensors);
    for (std::size_t i = 0; i < node->outputs.size(); ++i) values[node->outputs[i]] = tensors[i];
    for (const ValueId id : node->inputs) {
      if (last_readers[id] == node) values.erase(id);
    }
  }
  std::map<ValueId, Tensor> results;
  for (const ValueId id : wanted_) results[id] = value_of(id).to(DType::kF32);
  return results;
}

}  // namespace besra::heads
