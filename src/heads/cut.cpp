#include "heads/cut.hpp"

#include <set>

#include "core/text.hpp"
#include "graph/rewrite.hpp"
#include "network/order.hpp"

namespace besra {
namespace {

/// Walks back from a graph's outputs, and stops at the values that the source network has too.
class Frontier {
 public:
  Frontier(const Graph& graph, const Network& network)
      : graph_(graph), needed_(graph.values().size()) {
    for (const Layer& layer : network.layers)
      names_.insert(layer.outputs.begin(), layer.outputs.end());
    for (const Node& node : graph.nodes()) {
      if (node.as<op::Transpose>() != nullptr && is_shared(node.output()))
        transposed_[node.inputs[0]] = &node;
    }
    for (const ValueId id : graph.outputs()) needed_[id] = true;
    for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) visit(*node);
    for (const ValueId id : graph.inputs()) {
      if (needed_[id]) take(id);
    }
  }

  Graph rest() const {
    Rewriter rewriter(graph_, {}, std::vector(graph_.inputs().size(), kNoValue));
    Graph& target = rewriter.target();
    for (const ValueId id : values_) {
      const ValueId input = target.add_input(graph_.value(id).name, graph_.type(id));
      rewriter.bind(id, input);
      const Node* node = graph_.producer(id);
      if (!undone_.contains(node)) continue;
      const std::vector<int>& order = node->as<op::Transpose>()->order;
      std::vector<int> back(order.size());
      for (int axis = 0; axis < std::ssize(order); ++axis) back[order[axis]] = axis;
      rewriter.bind(node->inputs[0], target.add(op::Transpose{back}, {input}, node->name));
    }
    for (auto node = kept_.rbegin(); node != kept_.rend(); ++node) rewriter.copy(**node);
    return std::move(rewriter).finish();
  }

 private:
  bool is_shared(ValueId id) const {
    return !graph_.value(id).name.empty() && names_.contains(graph_.value(id).name);
  }

  void take(ValueId id) {
    if (std::ranges::count(values_, id) == 0) values_.push_back(id);
  }

  void visit(const Node& node) {
    bool is_kept = false;
    for (const ValueId id : node.outputs) {
      if (!needed_[id]) continue;
      if (is_shared(id)) {
        take(id);
      } else if (const auto found = transposed_.find(id); found != transposed_.end()) {
        // A head reads a convolution channels-last, which the network has only channels-first.
        take(found->second->output());
        undone_.insert(found->second);
      } else {
        is_kept = true;
      }
    }
    if (!is_kept) return;
    kept_.push_back(&node);
    for (const ValueId id : node.inputs) needed_[id] = true;
  }

  const Graph& graph_;
  std::set<std::string_view> names_;
  std::map<ValueId, const Node*> transposed_;  ///< By the value that the node transposes.
  std::set<const Node*> undone_;
  std::vector<bool> needed_;
  std::vector<ValueId> values_;
  std::vector<const Node*> kept_;  ///< Last first.
};

}  // namespace

Graph after_source_values(const Graph& graph, const Network& network) {
  return Frontier(graph, network).rest();
}

std::vector<ValueId> computed_inputs(const Graph& rest, const Network& network) {
  std::vector<ValueId> values = rest.inputs();
  std::erase_if(values, [&](ValueId id) {
    return std::ranges::count(network.inputs, rest.value(id).name, &TensorInfo::name) > 0;
  });
  return values;
}

Network ending_in(Network network, const std::vector<std::string>& names) {
  network.outputs.clear();
  for (const std::string& name : names) network.outputs.push_back(untyped(name));
  return without_unused(std::move(network));
}

Graph joined(Graph front, const Graph& rest) {
  std::vector<ValueId> sources;
  std::size_t next = 0;
  for (const ValueId id : rest.inputs()) {
    const std::string& name = rest.value(id).name;
    const auto input =
        std::ranges::find(front.inputs(), name, [&](ValueId own) { return front.value(own).name; });
    sources.push_back(input != front.inputs().end() ? *input : front.outputs().at(next++));
    require(front.type(sources.back()) == rest.type(id), "the value '{}' is {}, not {}",
            printable(name), front.type(sources.back()), rest.type(id));
  }
  Rewriter rewriter(rest, std::move(front), sources);
  for (const Node& node : rest.nodes()) rewriter.copy(node);
  return std::move(rewriter).finish();
}

}  // namespace besra
