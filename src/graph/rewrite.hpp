#pragma once

#include <functional>

#include "graph/graph.hpp"

namespace besra {

/// The state of a rewrite: a source graph, and the target that is being made from it.
class Rewriter {
 public:
  /// Starts a target with the source's inputs.
  explicit Rewriter(const Graph& source);
  /// Goes on with `target`, in which `inputs` stand for the source's inputs.
  Rewriter(const Graph& source, Graph target, const std::vector<ValueId>& inputs);

  const Graph& source() const { return source_; }
  Graph& target() { return target_; }

  /// The target's value for one of the source.
  ValueId operator()(ValueId source_value);
  std::vector<ValueId> operator()(const std::vector<ValueId>& source_values);
  void bind(ValueId source_value, ValueId target_value);
  /// Adds the source's node to the target as it is.
  void copy(const Node& node);
  /// How often a value of the source is read. An output counts as a reader.
  int uses(ValueId source_value) const { return uses_[source_value]; }

  /// Sets the target's outputs, and returns it without dead nodes.
  Graph finish() &&;

 private:
  const Graph& source_;
  Graph target_;
  std::vector<ValueId> mapping_;
  std::vector<int> uses_;
};

/// Returns the target's value for the node's first output, or kNoValue to keep the node.
using Rule = std::function<ValueId(Rewriter&, const Node&)>;

/// Applies `rule` to each node in order. Inputs and outputs keep their order and types.
Graph rewrite(const Graph& graph, const Rule& rule);

/// Without the nodes and constants that no output needs.
Graph prune(const Graph& graph);

}  // namespace besra
