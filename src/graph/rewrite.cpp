#include "graph/rewrite.hpp"

namespace besra {

Rewriter::Rewriter(const Graph& source)
    : source_(source), mapping_(source.values().size(), kNoValue), uses_(source.use_counts()) {
  for (const ValueId id : source.inputs()) {
    mapping_[id] = target_.add_input(source.value(id).name, source.type(id));
  }
}

Rewriter::Rewriter(const Graph& source, Graph target, const std::vector<ValueId>& inputs)
    : Rewriter(source) {
  target_ = std::move(target);
  for (std::size_t i = 0; i < inputs.size(); ++i) mapping_[source.inputs()[i]] = inputs[i];
}

ValueId Rewriter::operator()(ValueId source_value) {
  if (mapping_[source_value] == kNoValue) {
    const Tensor& constant = source_.constant(source_value);
    require(static_cast<bool>(constant), ErrorCode::kInternal, "a pass lost value {}",
            source_value);
    bind(source_value, target_.add_constant(constant));
  }
  return mapping_[source_value];
}

std::vector<ValueId> Rewriter::operator()(const std::vector<ValueId>& source_values) {
  std::vector<ValueId> result;
  result.reserve(source_values.size());
  for (const ValueId id : source_values) result.push_back((*this)(id));
  return result;
}

void Rewriter::bind(ValueId source_value, ValueId target_value) {
  mapping_[source_value] = target_value;
  if (target_.value(target_value).name.empty()) {
    target_.set_name(target_value, source_.value(source_value).name);
  }
}

void Rewriter::copy(const Node& node) {
  ValueId next = target_.add(node.op, (*this)(node.inputs), node.name);
  for (const ValueId output : node.outputs) bind(output, next++);
}

Graph Rewriter::finish() && {
  target_.set_outputs((*this)(source_.outputs()));
  return prune(target_);
}

Graph rewrite(const Graph& graph, const Rule& rule) {
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes()) {
    const ValueId replacement = rule(rewriter, node);
    if (replacement == kNoValue) {
      rewriter.copy(node);
      continue;
    }
    require(rewriter.target().type(replacement) == graph.type(node.output()), ErrorCode::kInternal,
            "a pass changed the type of '{}'", node.name);
    ValueId next = replacement;
    for (const ValueId output : node.outputs) rewriter.bind(output, next++);
  }
  return std::move(rewriter).finish();
}

Graph prune(const Graph& graph) {
  std::vector<bool> needed(graph.values().size());
  for (const ValueId id : graph.outputs()) needed[id] = true;
  const auto is_live = [&](const Node& node) {
    return std::ranges::any_of(node.outputs, [&](ValueId id) { return needed[id]; });
  };
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (!is_live(*node)) continue;
    for (const ValueId id : node->inputs) needed[id] = true;
  }
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes()) {
    if (is_live(node)) rewriter.copy(node);
  }
  rewriter.target().set_outputs(rewriter(graph.outputs()));
  return std::move(rewriter.target());
}

}  // namespace besra
