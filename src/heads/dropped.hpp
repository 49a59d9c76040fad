#pragma once

#include <map>

#include "graph/graph.hpp"

namespace besra::heads {

/// The nodes between a cut and some outputs of a graph, which a lift would drop.
class DroppedNodes {
 public:
  /// The cut lies at the values that a decoder would `read`, or before them where the dropped nodes
  /// read something that those are made from. It takes in all else that they read too. Of those
  /// values, `scores` stay copies of the cut.
  DroppedNodes(const Graph& graph, const std::vector<ValueId>& read,
               const std::vector<ValueId>& scores, const std::vector<ValueId>& outputs);

  const std::vector<ValueId>& cut() const { return cut_; }
  const std::vector<const Node*>& nodes() const { return nodes_; }

  /// Runs the nodes on the reference, without rounding for storage. Given a tensor for each value
  /// of the cut, it gives one in f32 for each value that is read and for each output.
  std::map<ValueId, Tensor> run(std::map<ValueId, Tensor> values) const;

 private:
  const Graph& graph_;
  std::vector<ValueId> wanted_;
  std::vector<ValueId> cut_;
  std::vector<const Node*> nodes_;
};

}  // namespace besra::heads
