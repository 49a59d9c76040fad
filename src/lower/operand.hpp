#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.hpp"
#include "lower/extent.hpp"

namespace besra::lowering {

class Emitter;

/// A value while it is being lowered: a constant, a value of the graph, or a sequence of those.
/// Copies share it. A constant enters the graph only when a node reads it, so one that was merely
/// a step in folding is freed with its last Operand.
class Operand {
 public:
  Operand() = default;
  Operand(const Operand&);
  Operand& operator=(const Operand&);
  ~Operand();

  explicit operator bool() const { return state_ != nullptr; }
  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return type().rank(); }
  int64_t size() const { return type().size(); }
  /// Takes any axis from a file: a negative one counts from the end, and one outside throws.
  int64_t extent(int64_t axis) const;
  /// Whether some extent depends on data. shape(), size() and extent() are then its capacity's.
  bool is_counted() const;
  Extents extents() const;
  /// Empty unless the value was worked out from such extents: see shape_values.hpp.
  const Extents& elements() const;
  /// False unless the value is a constant.
  const Tensor& constant() const;
  /// Null unless the value is a sequence.
  const std::vector<Operand>* items() const;
  Emitter& emitter() const;

  /// The f32 value that an integer stands for, where the integer was only made to satisfy ONNX.
  const Operand& float_form() const;
  void set_float_form(const Operand& value) const;

 private:
  friend class Emitter;
  struct State;
  std::shared_ptr<State> state_;
};

/// Builds a graph, evaluating instead whatever has only constant inputs. It must outlive its
/// operands.
class Emitter {
 public:
  /// Folding may hold `max_bytes` at a time, and take `max_operations` in all.
  Emitter(int64_t max_bytes, double max_operations)
      : bytes_left_(max_bytes), operations_left_(max_operations) {}
  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;

  Operand input(std::string name, TensorType type);
  /// Widens or narrows any floating-point type to f32.
  Operand constant(const Tensor& tensor);
  Operand sequence(std::vector<Operand> items);
  /// Zeroed elements for a constant whose size a model chooses.
  Tensor allocate(DType dtype, Shape shape);
  /// Counts work that is done on constants against the limit.
  void spend(double operations);

  std::vector<Operand> emit(const Op& op, const std::vector<Operand>& inputs);
  /// Names the nodes that follow.
  void set_layer_name(std::string name) { layer_name_ = std::move(name); }
  /// The value under `name`. One that has another name already is copied.
  Operand named(const Operand& value, const std::string& name);

  const Graph& graph() const { return graph_; }
  /// Puts a constant into the graph.
  ValueId id_of(const Operand& value);
  /// A value of the graph, which is not folded even if it is a constant.
  Operand operand(ValueId id) { return make(graph_.type(id), id); }
  /// The same value with these extents, or with none as an uncounted one.
  Operand with_counts(const Operand& value, Extents extents);
  /// The same value, known to have these elements.
  Operand with_elements(const Operand& value, Extents elements);

  Graph finish(const std::vector<Operand>& outputs);

  /// What Extent has worked out, by the operation and its operands.
  std::map<std::tuple<op::Binary::Kind, Extent, Extent>, Extent> computed_extents;

 private:
  friend class Operand;

  Operand make(TensorType type, ValueId id);
  void expect_room(const TensorType& type) const;
  std::vector<Operand> fold(const Op& op, const std::vector<Operand>& inputs);

  int64_t bytes_left_;
  double operations_left_;
  Graph graph_;
  std::string layer_name_;
};

/// The type that values of `dtype` are computed in.
inline DType computed_type(DType dtype) { return is_float(dtype) ? DType::kF32 : dtype; }

/// `axis` counted from the front, for a value of `rank` axes.
int normalize_axis(int64_t axis, int rank);

}  // namespace besra::lowering
