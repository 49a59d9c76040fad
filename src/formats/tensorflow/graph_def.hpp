#pragma once

// TensorFlow's GraphDef, in its binary or its text form.

#include <unordered_map>

#include "core/file.hpp"
#include "formats/tensorflow/operation.hpp"

namespace besra::tensorflow {

namespace schema {
class NodeDef;
}

/// One result of a node.
struct Edge {
  std::string_view node;
  std::size_t output = 0;
};

struct Node {
  std::string_view name;
  std::string_view type;
  std::vector<Edge> inputs;                       ///< Without those that only order the nodes.
  std::shared_ptr<const schema::NodeDef> source;  ///< Holds the names and the weights.
  int line = 0;                                   ///< In a text file.

  /// With its attributes, but no inputs yet.
  Operation operation() const;
  /// A Placeholder's type and shape. One of unknown rank is taken for a batch of images.
  TensorInfo input_info() const;
  /// A Const node's tensor, with floating-point numbers as f32.
  Tensor value() const;
};

class GraphDef {
 public:
  GraphDef(const Bytes& file, bool is_text);

  /// Adds the nodes of `other` whose names are not taken, for find() alone.
  void fall_back_on(const GraphDef& other);

  const std::vector<Node>& nodes() const { return nodes_; }
  const Node* find(std::string_view name) const;
  /// Throws if there is no such node.
  const Node& at(std::string_view name) const;
  /// The first node of a type whose name starts so, or null.
  const Node* first(std::string_view type_prefix, std::string_view name_prefix = {}) const;

 private:
  void add(const std::shared_ptr<const schema::NodeDef>& source, int line);

  std::vector<Node> nodes_;
  std::unordered_map<std::string_view, const Node*> by_name_;
};

}  // namespace besra::tensorflow
