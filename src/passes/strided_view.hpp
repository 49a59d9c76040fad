#pragma once

#include <optional>
#include <vector>

#include "graph/graph.hpp"
#include "passes/axis_order.hpp"

// Index maps of chains of reshapes, transposes, slices and broadcasts. A view has no shape of its
// own, so a reshape leaves it as it is, and two chains that move elements alike have equal views.
namespace besra {

/// One digit of an element's row-major index, and how far a step of it moves in memory.
struct Mode {
  int64_t extent = 1;
  int64_t stride = 0;
  bool operator==(const Mode&) const = default;
};

/// Outermost first.
using Modes = std::vector<Mode>;

/// Where the elements of a value lie in the dense value `root`.
struct StridedView {
  ValueId root = kNoValue;
  int64_t offset = 0;
  Modes modes;  ///< Coalesced.
  bool operator==(const StridedView&) const = default;
};

/// Without extents of 1, and with neighbours joined where one continues the other.
Modes coalesced(const Modes& modes);
/// The modes of several axes in turn, coalesced.
Modes joined(const std::vector<Modes>& axes);
/// The modes of each axis of `shape`. Fails if an axis ends within a mode that it does not divide.
std::optional<std::vector<Modes>> split_by_axes(const Modes& modes, const Shape& shape);
/// Whether the index along these modes matters.
bool varies(const Modes& modes);

/// A value as a view of itself.
StridedView whole_view(const Graph& graph, ValueId id);
/// `view`, which has the shape `from`, after a Reshape, Transpose, Slice or Expand.
std::optional<StridedView> moved_view(StridedView view, const Shape& from, const Op& op);
/// `operand` runs in step with `permutation`, a view that has each element of its root once. Gives
/// `operand` in the order of that root.
std::optional<StridedView> in_root_order(StridedView operand, const Modes& permutation);

/// Whether the node is a Reshape, Transpose, Slice or Expand.
bool is_strided_move(const Node& node);
/// Whether each element of the result depends only on the same element of the broadcast inputs.
bool is_elementwise(const Node& node);

/// The view of each value, by its id, with the earliest root that has one. A Concat of views that
/// continue each other is a view too.
std::vector<StridedView> find_views(const Graph& graph);
/// As find_views(), but element-wise nodes count as copies of their operand. So this tells how a
/// value is laid out, and not what it holds.
std::vector<StridedView> find_layouts(const Graph& graph);

/// Of the `matrices` matrices of `rows` x `columns` in `layout`, how many in turn lie side by side
/// in the rows of its root, as the heads of attention do. `transposed` matrices are stored columns
/// first. The result divides `matrices`.
int64_t count_heads(const Graph& graph, const StridedView& layout, int64_t matrices, int64_t rows,
                    int64_t columns, bool transposed);

/// The nodes that make a view from its root: a Slice, a Transpose and an Expand, each if needed.
struct Moves {
  Shape pieces;  ///< The root's shape for the Slice.
  op::Slice slice;
  AxisOrder order;
  Shape narrow;  ///< Before the Expand.
  Shape wide;

  /// How many of the three are needed.
  int copies() const;
};

std::optional<Moves> plan_moves(const StridedView& view, int64_t root_size);

/// Adds moves under one name, without those that do nothing. Constants are folded.
struct MoveWriter {
  Graph& graph;
  std::string name;

  ValueId add(const Op& op, std::vector<ValueId> inputs) const;
  ValueId reshape(ValueId id, const Shape& shape) const;
  /// Reshapes to `shape` first.
  ValueId transpose(ValueId id, const Shape& shape, const AxisOrder& order) const;
  ValueId expand(ValueId id, const Shape& shape) const;
  ValueId apply(const Moves& moves, ValueId root, const Shape& shape) const;
  /// A range of the last axis of `id`, once that is reshaped to rows of `width`. The Slice comes
  /// last, so that back ends can make it a view.
  ValueId columns(ValueId id, int64_t width, int64_t first, const Shape& shape) const;
};

}  // namespace besra
