#pragma once

#include <string>
#include <vector>

#include "graph/ops.hpp"

namespace besra {

/// An index into a graph's values.
using ValueId = int;
constexpr ValueId kNoValue = -1;

struct Value {
  TensorType type;
  std::string name;   ///< The source model's name for it, if it has one.
  Tensor constant;    ///< Set for weights and other constants.
  int producer = -1;  ///< An index into the nodes; -1 for inputs and constants.
};

struct Node {
  Op op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::string name;  ///< Of the source layer.

  ValueId output() const { return outputs.front(); }
  template <class T>
  const T* as() const {
    return std::get_if<T>(&op);
  }
};

/// A network specialised for concrete input shapes, in the primitives of ops.hpp. Nodes can only be
/// appended, so producers come before consumers and every type has been checked. A pass makes a
/// new graph (rewrite.hpp); constants are shared, so copies are cheap.
class Graph {
 public:
  ValueId add_input(std::string name, TensorType type);
  ValueId add_constant(Tensor tensor);
  /// Appends a node and returns its first output. Further outputs have the ids that follow.
  ValueId add(Op op, std::vector<ValueId> inputs, std::string name = {});
  /// An output may be any value: an input, a constant, or one that is an output already.
  void set_outputs(std::vector<ValueId> outputs) { outputs_ = std::move(outputs); }
  void set_name(ValueId id, std::string name) { values_[id].name = std::move(name); }

  const std::vector<ValueId>& inputs() const { return inputs_; }
  const std::vector<ValueId>& outputs() const { return outputs_; }
  // Adding to the graph invalidates the references and pointers that these return.
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<Value>& values() const { return values_; }
  const Value& value(ValueId id) const { return values_[id]; }
  const TensorType& type(ValueId id) const { return values_[id].type; }
  const Shape& shape(ValueId id) const { return values_[id].type.shape; }
  /// False unless the value is a constant.
  const Tensor& constant(ValueId id) const { return values_[id].constant; }
  /// Null for inputs and constants.
  const Node* producer(ValueId id) const {
    return values_[id].producer < 0 ? nullptr : &nodes_[values_[id].producer];
  }
  /// The producer, if it is a T.
  template <class T>
  const Node* produced_by(ValueId id) const {
    const Node* node = producer(id);
    return node != nullptr && node->as<T>() != nullptr ? node : nullptr;
  }

  std::vector<TensorType> types(const std::vector<ValueId>& ids) const;
  /// How often each value is read, by nodes and as an output.
  std::vector<int> use_counts() const;

 private:
  ValueId add_value(Value value);

  std::vector<Value> values_;
  std::vector<Node> nodes_;
  std::vector<ValueId> inputs_;
  std::vector<ValueId> outputs_;
};

/// Twice the multiply-adds of a convolution, a matrix product or attention; 0 for other nodes.
double count_flops(const Graph& graph, const Node& node);
double count_flops(const Graph& graph);

/// One line a node, for debugging and tests.
std::string to_string(const Graph& graph);

}  // namespace besra
