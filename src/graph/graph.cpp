#include "graph/graph.hpp"

#include "core/limits.hpp"

namespace besra {

ValueId Graph::add_value(Value value) {
  values_.push_back(std::move(value));
  return static_cast<ValueId>(values_.size()) - 1;
}

ValueId Graph::add_input(std::string name, TensorType type) {
  element_count(type.shape);  // Throws past the limit.
  return inputs_.emplace_back(add_value({.type = std::move(type), .name = std::move(name)}));
}

ValueId Graph::add_constant(Tensor tensor) {
  TensorType type = type_of(tensor);
  return add_value({.type = std::move(type), .constant = std::move(tensor)});
}

ValueId Graph::add(Op op, std::vector<ValueId> inputs, std::string name) {
  // Lowering turns one layer into several nodes.
  require(std::ssize(nodes_) < 16 * limits::kNodes, ErrorCode::kLimitExceeded,
          "the network has too many operators");
  Node node{.op = std::move(op), .inputs = std::move(inputs), .name = std::move(name)};
  const int index = static_cast<int>(nodes_.size());
  for (TensorType& type : infer_types(node.op, types(node.inputs))) {
    node.outputs.push_back(add_value({.type = std::move(type), .producer = index}));
  }
  return nodes_.emplace_back(std::move(node)).output();
}

std::vector<TensorType> Graph::types(const std::vector<ValueId>& ids) const {
  std::vector<TensorType> result;
  result.reserve(ids.size());
  for (const ValueId id : ids) result.push_back(values_.at(id).type);
  return result;
}

std::vector<int> Graph::use_counts() const {
  std::vector<int> counts(values_.size());
  for (const Node& node : nodes_) {
    for (const ValueId id : node.inputs) ++counts[id];
  }
  for (const ValueId id : outputs_) ++counts[id];
  return counts;
}

double count_flops(const Graph& graph, const Node& node) {
  int64_t depth = 0;
  if (node.as<op::Conv>() != nullptr) depth = extent_between(graph.shape(node.inputs[1]), 1, 4);
  if (node.as<op::MatMul>() != nullptr) depth = graph.shape(node.inputs[0]).back();
  if (const auto* attention = node.as<op::Attention>()) {
    const int64_t keys = graph.shape(node.inputs[1])[1] / attention->windows;
    const int64_t elements = graph.type(node.inputs[0]).size() + graph.type(node.output()).size();
    return 2.0 * static_cast<double>(keys) * static_cast<double>(elements);
  }
  return 2.0 * static_cast<double>(depth) * static_cast<double>(graph.type(node.output()).size());
}

double count_flops(const Graph& graph) {
  double total = 0;
  for (const Node& node : graph.nodes()) total += count_flops(graph, node);
  return total;
}

std::string to_string(const Graph& graph) {
  std::string text;
  for (const ValueId id : graph.inputs()) text += fmt::format("input %{} {}\n", id, graph.type(id));
  for (const Node& node : graph.nodes()) {
    std::vector<std::string> inputs;
    inputs.reserve(node.inputs.size());
    for (const ValueId id : node.inputs) {
      inputs.push_back(graph.constant(id) ? to_string(graph.type(id)) : fmt::format("%{}", id));
    }
    text += fmt::format("%{} {} = {}({})  {}\n", node.output(), graph.type(node.output()),
                        name_of(node.op), fmt::join(inputs, ", "), node.name);
  }
  return text + fmt::format("outputs %{}\n", fmt::join(graph.outputs(), ", %"));
}

}  // namespace besra
