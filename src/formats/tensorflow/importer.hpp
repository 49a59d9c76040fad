#pragma once

#include "detect/model.hpp"
#include "formats/tensorflow/graph_def.hpp"

namespace besra::tensorflow {

/// Writes the nodes that a result needs, and no others: frozen graphs carry much that is idle.
class Importer {
 public:
  explicit Importer(const GraphDef& graph) : graph_(graph) {}

  std::string value(const Edge& edge);
  /// Gives a node its one result, in place of what it would compute.
  void replace(const Node& node, const std::string& result) { results_[node.name] = {result}; }
  void add_output(const Node& node);
  Model finish() &&;

  Model model{.format = "TensorFlow"};
  Writer writer;

 private:
  Names write(const Node& node);
  const std::string& result(const Edge& edge) const;

  const GraphDef& graph_;
  Translator translator_{writer, model.head};
  /// An empty name is a result on the side of a Switch that is never taken.
  std::unordered_map<std::string_view, Names> results_;
  std::unordered_map<std::string_view, DType> dtypes_;
  int64_t listed_elements_ = 0;
  /// The boxes' offsets have y before x. OpenCV says so on their convolutions.
  bool y_first_ = false;
};

}  // namespace besra::tensorflow
