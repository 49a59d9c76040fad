#include "passes/strided_view.hpp"

#include <numeric>

#include "core/limits.hpp"
#include "reference/reference.hpp"

namespace besra {
namespace {

int64_t extent_of(const Modes& modes) {
  int64_t extent = 1;
  for (const Mode& mode : modes) extent *= mode.extent;
  return extent;
}

/// Narrows the modes of one axis to `count` places from `start`, and adds to `offset`.
bool slice_modes(Modes& modes, int64_t start, int64_t step, int64_t count, int64_t& offset) {
  if (count == 1) step = 1;
  if (step < 0) return false;
  while (!modes.empty()) {
    Mode& outer = modes.front();
    const int64_t inner = extent_of(modes) / outer.extent;
    offset += start / inner * outer.stride;
    if (inner == 1 || (step == 1 && start % inner == 0 && count % inner == 0)) {
      outer = {count / inner, outer.stride * step};
      return true;
    }
    if (start / inner != (start + (count - 1) * step) / inner) return false;
    start %= inner;
    modes.erase(modes.begin());
  }
  return true;
}

std::optional<StridedView> concatenated_view(const Graph& graph, const Node& node,
                                             const std::vector<StridedView>& views) {
  const int axis = node.as<op::Concat>()->axis;
  const Shape& shape = graph.shape(node.output());
  const int64_t outer = extent_between(shape, 0, axis);
  const int64_t inner = extent_between(shape, axis + 1, static_cast<int>(shape.size()));
  StridedView result = views[node.inputs[0]];
  auto axes = split_by_axes(result.modes, {outer, graph.shape(node.inputs[0])[axis], inner});
  if (!axes || node.inputs.size() < 2 || (*axes)[1].size() > 1) return std::nullopt;
  const int64_t stride =
      (*axes)[1].empty() ? views[node.inputs[1]].offset - result.offset : (*axes)[1][0].stride;
  if (stride <= 0) return std::nullopt;
  int64_t offset = result.offset;
  for (const ValueId part : node.inputs) {
    (*axes)[1] = {{graph.shape(part)[axis], stride}};
    if (views[part] != StridedView{result.root, offset, joined(*axes)}) return std::nullopt;
    offset += graph.shape(part)[axis] * stride;
  }
  (*axes)[1] = {{shape[axis], stride}};
  result.modes = joined(*axes);
  return result;
}

/// The computed input of an element-wise node that has the shape of its result.
ValueId full_operand(const Graph& graph, const Node& node) {
  if (!is_elementwise(node) && node.as<op::LayerNorm>() == nullptr) return kNoValue;
  for (const ValueId id : node.inputs) {
    if (!graph.constant(id) && graph.shape(id) == graph.shape(node.output())) return id;
  }
  return kNoValue;
}

std::vector<StridedView> follow_moves(const Graph& graph, bool through_elementwise) {
  std::vector<StridedView> views;
  views.reserve(graph.values().size());
  for (ValueId id = 0; id < std::ssize(graph.values()); ++id) {
    views.push_back(whole_view(graph, id));
  }
  const auto is_empty = [&](ValueId id) { return graph.type(id).size() == 0; };
  for (const Node& node : graph.nodes()) {
    if (is_empty(node.output()) || std::ranges::any_of(node.inputs, is_empty)) continue;
    std::optional<StridedView> view;
    if (is_strided_move(node)) {
      view = moved_view(views[node.inputs[0]], graph.shape(node.inputs[0]), node.op);
    } else if (node.as<op::Concat>() != nullptr) {
      view = concatenated_view(graph, node, views);
    } else if (const ValueId id = through_elementwise ? full_operand(graph, node) : kNoValue;
               id != kNoValue) {
      view = views[id];
    }
    if (view) views[node.output()] = std::move(*view);
  }
  return views;
}

}  // namespace

Modes coalesced(const Modes& modes) {
  Modes result;
  for (const Mode& mode : modes) {
    if (mode.extent == 1) continue;
    if (!result.empty() && result.back().stride == mode.extent * mode.stride) {
      result.back() = {result.back().extent * mode.extent, mode.stride};
    } else {
      result.push_back(mode);
    }
  }
  return result;
}

Modes joined(const std::vector<Modes>& axes) {
  Modes all;
  for (const Modes& modes : axes) all.insert(all.end(), modes.begin(), modes.end());
  return coalesced(all);
}

std::optional<std::vector<Modes>> split_by_axes(const Modes& modes, const Shape& shape) {
  std::vector<Modes> axes(shape.size());
  auto next = modes.begin();
  Mode rest;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    for (int64_t wanted = shape[axis]; wanted > 1;) {
      if (rest.extent == 1 && next != modes.end()) rest = *next++;
      const int64_t taken = std::min(wanted, rest.extent);
      if (taken <= 1 || std::max(wanted, rest.extent) % taken != 0) return std::nullopt;
      rest.extent /= taken;
      wanted /= taken;
      axes[axis].push_back({taken, rest.stride * rest.extent});
    }
  }
  return axes;
}

bool varies(const Modes& modes) {
  return std::ranges::any_of(modes, [](const Mode& mode) { return mode.stride != 0; });
}

StridedView whole_view(const Graph& graph, ValueId id) {
  return {id, 0, coalesced({{graph.type(id).size(), 1}})};
}

std::optional<StridedView> moved_view(StridedView view, const Shape& from, const Op& op) {
  if (std::holds_alternative<op::Reshape>(op)) return view;
  auto axes = split_by_axes(view.modes, from);
  if (!axes) return std::nullopt;
  if (const auto* transpose = std::get_if<op::Transpose>(&op)) {
    *axes = permuted(*axes, transpose->order);
  }
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    if (const auto* slice = std::get_if<op::Slice>(&op)) {
      if (!slice_modes((*axes)[axis], slice->start[axis], slice->step[axis], slice->shape[axis],
                       view.offset)) {
        return std::nullopt;
      }
    } else if (const auto* expand = std::get_if<op::Expand>(&op); expand && from[axis] == 1) {
      (*axes)[axis] = {{expand->shape[axis], 0}};
    }
  }
  view.modes = joined(*axes);
  return view;
}

std::optional<StridedView> in_root_order(StridedView operand, const Modes& permutation) {
  Shape extents;
  for (const Mode& mode : permutation) extents.push_back(mode.extent);
  const auto axes = split_by_axes(operand.modes, extents);
  if (!axes) return std::nullopt;
  AxisOrder order = identity_order(static_cast<int>(extents.size()));
  std::ranges::sort(order, std::greater(), [&](int axis) { return permutation[axis].stride; });
  operand.modes = joined(permuted(*axes, order));
  return operand;
}

bool is_strided_move(const Node& node) {
  return node.as<op::Reshape>() != nullptr || node.as<op::Transpose>() != nullptr ||
         node.as<op::Slice>() != nullptr || node.as<op::Expand>() != nullptr;
}

bool is_elementwise(const Node& node) {
  return node.as<op::Unary>() != nullptr || node.as<op::Binary>() != nullptr ||
         node.as<op::Select>() != nullptr || node.as<op::Cast>() != nullptr ||
         node.as<op::Quantize>() != nullptr || node.as<op::Dequantize>() != nullptr;
}

std::vector<StridedView> find_views(const Graph& graph) { return follow_moves(graph, false); }

std::vector<StridedView> find_layouts(const Graph& graph) { return follow_moves(graph, true); }

int64_t count_heads(const Graph& graph, const StridedView& layout, int64_t matrices, int64_t rows,
                    int64_t columns, bool transposed) {
  const auto axes = split_by_axes(
      layout.modes, transposed ? Shape{matrices, columns, rows} : Shape{matrices, rows, columns});
  const Shape& root = graph.shape(layout.root);
  if (!axes || root.empty()) return 1;
  // A sequence-first batch lies between the rows too, but outside the root's last axis.
  int64_t width = root.back() > columns || rows == 1 ? root.back() : element_count(root);
  for (const Mode& mode : (*axes)[transposed ? 2 : 1]) width = std::min(width, mode.stride);
  int64_t heads = 1;
  for (auto mode = axes->front().rbegin(); mode != axes->front().rend(); ++mode) {
    if (mode->extent * mode->stride > width) {
      return width % mode->stride == 0 ? heads * std::gcd(mode->extent, width / mode->stride)
                                       : heads;
    }
    heads *= mode->extent;
  }
  return heads;
}

int Moves::copies() const {
  return static_cast<int>(slice.shape != pieces) +
         static_cast<int>(!keeps_memory_order(slice.shape, order)) +
         static_cast<int>(narrow != wide);
}

std::optional<Moves> plan_moves(const StridedView& view, int64_t root_size) {
  Moves moves;
  Modes stored;
  for (const Mode& mode : view.modes) {
    if (mode.stride != 0) stored.push_back(mode);
    moves.narrow.push_back(mode.stride != 0 ? mode.extent : 1);
    moves.wide.push_back(mode.extent);
  }
  if (std::ranges::count(stored, 1, &Mode::stride) == 0) stored.push_back({1, 1});
  if (std::ssize(view.modes) >= limits::kTensorRank) return std::nullopt;

  // Each stride cuts the root into one more axis.
  AxisOrder in_memory = identity_order(static_cast<int>(stored.size()));
  std::ranges::stable_sort(in_memory, std::greater(), [&](int i) { return stored[i].stride; });
  int64_t span = root_size;
  for (const Mode& mode : permuted(stored, in_memory)) {
    const int64_t start = view.offset % span / mode.stride;
    if (span % mode.stride != 0 || start + mode.extent > span / mode.stride) return std::nullopt;
    moves.pieces.push_back(span / mode.stride);
    moves.slice.start.push_back(start);
    moves.slice.step.push_back(1);
    moves.slice.shape.push_back(mode.extent);
    span = mode.stride;
  }
  moves.order = inverse(in_memory);
  return moves;
}

ValueId MoveWriter::add(const Op& op, std::vector<ValueId> inputs) const {
  return reference::add_or_fold(graph, op, std::move(inputs), name);
}

ValueId MoveWriter::reshape(ValueId id, const Shape& shape) const {
  return graph.shape(id) == shape ? id : add(op::Reshape{shape}, {id});
}

ValueId MoveWriter::transpose(ValueId id, const Shape& shape, const AxisOrder& order) const {
  if (keeps_memory_order(shape, order)) return reshape(id, permuted(shape, order));
  return add(op::Transpose{order}, {reshape(id, shape)});
}

ValueId MoveWriter::expand(ValueId id, const Shape& shape) const {
  return graph.shape(id) == shape ? id : add(op::Expand{shape}, {id});
}

ValueId MoveWriter::apply(const Moves& moves, ValueId root, const Shape& shape) const {
  ValueId id = root;
  if (moves.slice.shape != moves.pieces) id = add(moves.slice, {reshape(id, moves.pieces)});
  id = transpose(id, moves.slice.shape, moves.order);
  if (moves.narrow != moves.wide) id = expand(reshape(id, moves.narrow), moves.wide);
  return reshape(id, shape);
}

ValueId MoveWriter::columns(ValueId id, int64_t width, int64_t first, const Shape& shape) const {
  op::Slice slice{Shape(shape.size(), 0), Shape(shape.size(), 1), shape};
  slice.start.back() = first;
  Shape rows = shape;
  rows.back() = width;
  return add(slice, {reshape(id, rows)});
}

}  // namespace besra
