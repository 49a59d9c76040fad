// Formulas that only change the index.
#include <algorithm>

#include "backends/cuda/codegen/formulas.hpp"

namespace besra::cuda {
namespace {

std::string forward(const FormulaContext& c, const Index& index, Lanes lanes) {
  return fmt::format("return {};", c.writer.read(c.input(0), index, lanes));
}

/// Some neighbouring axes of a reshape's input, and those of its output that hold the same
/// elements.
struct AxisGroup {
  int from_begin, from_end;
  int to_begin, to_end;
};

/// The smallest groups, which keep divisions away from the axes that a reshape leaves alone.
std::vector<AxisGroup> group_axes(const Shape& from, const Shape& to) {
  std::vector<AxisGroup> groups;
  int from_axis = 0;
  int to_axis = 0;
  while (true) {
    while (from_axis < std::ssize(from) && from[from_axis] == 1) ++from_axis;
    while (to_axis < std::ssize(to) && to[to_axis] == 1) ++to_axis;
    if (from_axis == std::ssize(from)) return groups;
    AxisGroup group{.from_begin = from_axis, .to_begin = to_axis};
    int64_t from_size = from[from_axis++];
    int64_t to_size = to[to_axis++];
    while (from_size != to_size) {
      if (from_size < to_size) {
        from_size *= from[from_axis++];
      } else {
        to_size *= to[to_axis++];
      }
    }
    group.from_end = from_axis;
    group.to_end = to_axis;
    groups.push_back(group);
  }
}

/// The same lanes in a reshape's input, if they are neighbours along one axis there.
std::optional<Lanes> lanes_before_reshape(const Shape& from, const Shape& to, Lanes lanes) {
  if (lanes.width == 1) return lanes;
  const Shape strides = dense_strides(from);
  const int64_t stride = dense_strides(to)[lanes.axis];
  for (int axis = 0; axis < std::ssize(from); ++axis) {
    if (strides[axis] != stride || from[axis] == 1) continue;
    const bool divides = from[axis] % lanes.width == 0 && to[lanes.axis] % lanes.width == 0;
    if (divides || from[axis] == to[lanes.axis]) return lanes.moved_to(axis);
  }
  return std::nullopt;
}

}  // namespace

Formula formula_of(const op::Reshape& reshape, const FormulaContext& c) {
  const Shape& from = c.input_shape();
  const std::optional<Lanes> lanes = lanes_before_reshape(from, reshape.shape, c.lanes);
  if (!lanes) return std::nullopt;
  Index index(from.size(), "0U");
  for (const AxisGroup& group : group_axes(from, reshape.shape)) {
    std::string flat = fmt::format("i{}", group.to_begin);
    for (int axis = group.to_begin + 1; axis < group.to_end; ++axis) {
      flat = fmt::format("({} * {}U + i{})", flat, reshape.shape[axis], axis);
    }
    const Shape extents(from.begin() + group.from_begin, from.begin() + group.from_end);
    std::ranges::copy(unflatten(flat, extents), index.begin() + group.from_begin);
  }
  return forward(c, index, *lanes);
}

Formula formula_of(const op::Transpose& transpose, const FormulaContext& c) {
  Index index(transpose.order.size());
  for (int axis = 0; axis < std::ssize(index); ++axis) {
    index[transpose.order[axis]] = fmt::format("i{}", axis);
  }
  return forward(c, index,
                 c.lanes.axis < 0 ? c.lanes : c.lanes.moved_to(transpose.order[c.lanes.axis]));
}

Formula formula_of(const op::Slice& slice, const FormulaContext& c) {
  const int along = c.lanes.axis;
  if (along >= 0 && (slice.step[along] != 1 || slice.start[along] % c.lanes.width != 0)) {
    return std::nullopt;
  }
  Index index = c.index();
  for (int axis = 0; axis < std::ssize(index); ++axis) {
    index[axis] = fmt::format("{}U {} i{} * {}U", slice.start[axis],
                              slice.step[axis] < 0 ? '-' : '+', axis, std::abs(slice.step[axis]));
  }
  return forward(c, index, c.lanes);
}

Formula formula_of(const op::Concat& concat, const FormulaContext& c) {
  const int axis = concat.axis;
  std::vector<KernelWriter::Choice> parts;
  int64_t end = 0;
  for (const ValueId part : c.node.inputs) {
    if (c.writer.shape(part)[axis] == 0) continue;
    if (c.lanes.axis == axis && end % c.lanes.width != 0) return std::nullopt;
    Index index = c.index();
    index[axis] += fmt::format(" - {}U", end);
    end += c.writer.shape(part)[axis];
    parts.push_back({fmt::format("i{} < {}U", axis, end), part, index});
  }
  if (const auto load = c.writer.read_one_of(parts, c.lanes))
    return fmt::format("return {};", *load);
  std::string body;
  for (const KernelWriter::Choice& part : parts) {
    if (&part != &parts.back()) body += fmt::format("if ({}) ", part.condition);
    body += fmt::format("return {}; ", c.writer.read(part.id, part.index, c.lanes));
  }
  return body;
}

Formula formula_of(const op::Expand&, const FormulaContext& c) {
  return fmt::format("const auto x = {}; return {};",
                     c.writer.read_broadcast(c.input(0), c.index(), c.lanes), c.each("x[l]"));
}

Formula formula_of(const op::Pad& pad, const FormulaContext& c) {
  const Shape& from = c.input_shape();
  Index index = c.index();
  std::string is_outside = "false";
  for (int axis = 0; axis < std::ssize(index); ++axis) {
    if (pad.before[axis] == 0 && pad.after[axis] == 0) continue;
    if (axis == c.lanes.axis &&
        (pad.before[axis] % c.lanes.width != 0 || from[axis] % c.lanes.width != 0)) {
      return std::nullopt;
    }
    // An index before the start wraps around to a large one.
    index[axis] += fmt::format(" - {}U", pad.before[axis]);
    is_outside += fmt::format(" || {} >= {}U", index[axis], from[axis]);
  }
  const std::string value = literal(pad.value, c.type().dtype);
  if (!c.writer.is_stored(c.input(0))) {
    return fmt::format("if ({}) return {}; {}", is_outside, c.splat(value),
                       forward(c, index, c.lanes));
  }
  // A branch would keep the loads of a window's taps from overlapping.
  for (int axis = 0; axis < std::ssize(index); ++axis) {
    if (pad.before[axis] != 0 || pad.after[axis] != 0)
      index[axis] = fmt::format("({0} < {1}U ? {0} : 0U)", index[axis], from[axis]);
  }
  return fmt::format("const bool is_outside = {}; const auto x = {}; return {};", is_outside,
                     c.writer.read(c.input(0), index, c.lanes),
                     c.each(fmt::format("is_outside ? {} : x[l]", value)));
}

Formula formula_of(const op::Gather& gather, const FormulaContext& c) {
  const int begin = gather.axis;
  const int end = begin + static_cast<int>(c.input_shape(1).size());
  if (begin <= c.lanes.axis && c.lanes.axis < end) return std::nullopt;
  Index index = c.index();
  const std::string chosen =
      c.writer.read(c.input(1), {index.begin() + begin, index.begin() + end});
  index.insert(index.erase(index.begin() + begin, index.begin() + end), "at");
  const Lanes lanes =
      c.lanes.axis < begin ? c.lanes : c.lanes.moved_to(c.lanes.axis + begin + 1 - end);
  return fmt::format("const u32 at = within({}[0], {}); {}", chosen, c.input_shape()[begin],
                     forward(c, index, lanes));
}

Formula formula_of(const op::GatherElements& gather, const FormulaContext& c) {
  if (c.lanes.width > 1) return std::nullopt;
  Index index = c.index();
  const std::string chosen = c.writer.read(c.input(1), index);
  index[gather.axis] = "at";
  return fmt::format("const u32 at = within({}[0], {}); {}", chosen, c.input_shape()[gather.axis],
                     forward(c, index, {}));
}

// The rows past the count become zeros. That saves computing them, and whatever they held could
// raise an overflow alarm in the layers that follow.
Formula formula_of(const op::Counted&, const FormulaContext& c) {
  if (c.lanes.axis == 0) return std::nullopt;
  const std::string count = c.writer.read(c.input(1), {});
  return fmt::format("if (i0 >= {}[0]) return {}; {}", count, c.splat("0"),
                     forward(c, c.index(), c.lanes));
}

}  // namespace besra::cuda
