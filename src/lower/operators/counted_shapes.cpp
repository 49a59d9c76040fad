// The operators that read or set extents, where those depend on data.
#include "lower/counted.hpp"
#include "lower/operators.hpp"
#include "lower/shape_values.hpp"

namespace besra::lowering {
namespace {

Extents listed_extents(const Context& c, int input) {
  std::optional<Extents> elements = elements_of(c[input]);
  if (!elements || c[input].is_counted()) throw NotConstant{};
  return *std::move(elements);
}

/// `count` entries along `axis`, from `start` on, every `step`.
Operand entries_from(const Operand& x, int axis, const Extent& start, const Extent& count,
                     int64_t step = 1) {
  const Operand whole = uncounted(x, axis);
  const int64_t first = std::clamp<int64_t>(start.low(), 0, x.extent(axis));
  const int64_t room = std::clamp<int64_t>(count.high(), 0, ceil_div(x.extent(axis) - first, step));
  const Operand taken =
      start.is_constant() || room == 0
          ? slice(whole, axis, first, room, step)
          : emit(op::Gather{axis}, {whole, iota(x.emitter(), room) * static_cast<double>(step) +
                                               start.value(x.emitter())});
  return with_extent(taken, axis, min(count, room));
}

Operand counted_reshape(Context& c) {
  const Extents from = c[0].extents();
  const bool zero_copies = !c.flag("allowzero");
  Extents to = listed_extents(c, 1);
  for (std::size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis] == 0 && zero_copies && axis < from.size()) to[axis] = from[axis];
  }
  if (const auto open = std::ranges::find(to, Extent(-1)); open != to.end()) {
    // Extents that both sides have cancel, which is right even where they are 0.
    Extents rest = from;
    int64_t divisor = 1;
    for (const Extent& extent : to) {
      if (extent.is_constant()) {
        divisor *= &extent == &*open ? 1 : bounded(extent.low(), "an extent", 0);
        element_count({divisor});
      } else if (const auto same = std::ranges::find(rest, extent); same != rest.end()) {
        rest.erase(same);
      } else {
        throw NotConstant{};
      }
    }
    if (divisor == 0) throw NotConstant{};
    *open = product(rest) / divisor;
  }
  if (std::ranges::any_of(to, [](const Extent& extent) { return extent.low() < 0; }))
    throw NotConstant{};
  return reshape_to(c[0], to);
}

Operand counted_flatten(Context& c) {
  const Extents from = c[0].extents();
  const int64_t axis = c.integer("axis", 1);
  const auto middle =
      from.begin() + (axis == c[0].rank() ? axis : normalize_axis(axis, c[0].rank()));
  return reshape_to(c[0], {product({from.begin(), middle}), product({middle, from.end()})});
}

Operand counted_squeeze(Context& c) {
  const Ints given = c.list(1, "axes").value_or(Ints{});
  // Without axes a counted one stays, even where it is 1: exporters mean it to.
  Operand x = c[0];
  for (const int axis : normalize_axes(given, x.rank())) {
    if (!x.extents()[axis].is_constant()) x = with_extent(x, axis, 1);
  }
  c.replace(0, x);
  return c.lower_plainly();
}

/// Where a slice starts or ends along an axis of this extent.
Extent slice_bound(const Context& c, int input, int64_t index, const Extent& extent) {
  const int64_t most = extent.high();
  const std::optional<Extents> listed = elements_of(c[input]);
  // Any computed number will do, since the axis bounds it.
  const auto clamped = [&] {
    const Operand number = cast(slice(c[input], 0, index, 1), DType::kI64);
    const Operand raised = binary(op::Binary::kMax, number, like(number, -most));
    return Extent(binary(op::Binary::kMin, raised, like(number, most)), -most, most);
  };
  const Extent given = listed ? max(min((*listed)[index], most), -most) : clamped();
  const Extent from_end = max(extent + min(given, 0), 0);
  return choose(compare(op::Binary::kLess, given, 0), from_end, min(max(given, 0), extent));
}

Operand counted_slice(Context& c) {
  if (!c.has(2) || c[1].is_counted() || c[2].is_counted()) throw NotConstant{};
  const int64_t number = c[1].size();
  const Ints steps = c.has(4) ? c.constant_ints(4) : Ints(number, 1);
  Operand x = c[0];
  const Axes axes = c.has(3) ? normalize_axes(c.constant_ints(3), x.rank())
                             : axes_between(0, std::min<int64_t>(x.rank(), number));
  require(c[1].shape() == Shape{number} && c[2].shape() == Shape{number} &&
              std::ssize(axes) == number && std::ssize(steps) == number,
          "its starts, ends, axes and steps differ in number");
  for (int64_t i = 0; i < number; ++i) {
    const Extent extent = x.extents()[axes[i]];
    if (steps[i] <= 0) {
      const Operand start = slice(c[1], 0, i, 1);
      const Operand end = slice(c[2], 0, i, 1);
      if (!extent.is_constant()) throw NotConstant{};
      x = slice_axes(x, to_vector<int64_t>(constant_of(start)),
                     to_vector<int64_t>(constant_of(end)), {axes[i]}, {steps[i]});
      continue;
    }
    const int64_t step = std::min(steps[i], extent.high() + 1);
    const Extent start = slice_bound(c, 1, i, extent);
    const Extent count = (max(slice_bound(c, 2, i, extent) - start, 0) + (step - 1)) / step;
    // A start past the extent takes nothing, wherever it is.
    const std::optional<Extents> given = elements_of(c[1]);
    const bool is_fixed = given && (*given)[i].is_constant() && (*given)[i].low() >= 0;
    x = entries_from(x, axes[i], is_fixed ? (*given)[i] : start, count, step);
  }
  return x;
}

Operands split_into(const Operand& x, int axis, const Extents& sizes) {
  Operands parts;
  Extent start = 0;
  for (const Extent& size : sizes) {
    parts.push_back(sizes.size() == 1 ? x : entries_from(x, axis, start, max(size, 0)));
    start = start + size;
  }
  return parts;
}

Operand counted_split(Context& c) {
  const int axis = c.axis(c[0].rank(), 0);
  if (c[0].extents()[axis].is_constant() && (!c.has(1) || c[1].constant()))
    return c.lower_plainly();
  if (!c.has(1)) throw NotConstant{};
  return c.set_outputs(split_into(c[0], axis, listed_extents(c, 1)));
}

Operand counted_split_to_sequence(Context& c) {
  const int axis = c.axis(c[0].rank(), 0);
  if (c[0].extents()[axis].is_constant() && (!c.has(1) || c[1].constant()))
    return c.lower_plainly();
  if (!c.has(1) || c[1].rank() == 0) throw NotConstant{};
  c.ignore({"keepdims"});
  return c.emitter().sequence(split_into(c[0], axis, listed_extents(c, 1)));
}

Operand expanded_to(const Operand& given, Extents extents) {
  const Operand x = with_rank(given, std::max<int>(given.rank(), std::ssize(extents)));
  extents.insert(extents.begin(), x.rank() - extents.size(), 1);
  const Extents own = x.extents();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (extents[axis].low() < 0) throw NotConstant{};
    extents[axis] = broadcast_extent(own[axis], extents[axis]);
  }
  return broadcast_to(x, extents);
}

Operand counted_constant(Context& c) {
  const Tensor value = c.has("value") ? c.tensor("value") : make_scalar(0.0F);
  return expanded_to(reshape(c.make(value), {}), listed_extents(c, 0));
}

Operand counted_tile(Context& c) {
  Operand x = c[0];
  const Extents repeats = listed_extents(c, 1);
  require(std::ssize(repeats) == x.rank(), "{} repeats do not fit {}", repeats.size(), x.type());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    Extents extents = x.extents();
    Extents apart = extents;
    extents[axis] = extents[axis] * repeats[axis];
    if (apart[axis] == 1) {
      x = expanded_to(x, extents);
    } else {
      apart.insert(apart.begin() + axis, repeats[axis]);
      x = reshape_to(expanded_to(unsqueeze(x, axis), apart), extents);
    }
  }
  return x;
}

Operand counted_range(Context& c) {
  c.ignore({"stash_type"});
  const Extent step = listed_extents(c, 2).at(0);
  if (!step.is_constant() || step.low() <= 0) throw NotConstant{};
  const Extent span = listed_extents(c, 1).at(0) - listed_extents(c, 0).at(0);
  const Extent count = (max(span, 0) + (step - 1)) / step.low();
  const Operand numbers = cast(iota(c.emitter(), count.high()), c[0].dtype());
  return with_extent(numbers * reshape(c[2], {}) + reshape(c[0], {}), 0, count);
}

Operand counted_pad(Context& c) {
  if (!c.has(1) || c.choice("mode", {"constant", "reflect", "edge", "wrap"}) != 0)
    throw NotConstant{};
  const double value = c.has(2) && c[2].size() > 0 ? c.constant_real(2) : 0;
  const Extents pads = listed_extents(c, 1);
  Operand x = c[0];
  const Axes axes =
      c.has(3) ? normalize_axes(c.constant_ints(3), x.rank()) : axes_between(0, x.rank());
  require(pads.size() == 2 * axes.size(), "{} pads do not fit {} axes", pads.size(), axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Extent& after = pads[i + axes.size()];
    if (pads[i] == 0 && after == 0) continue;
    if (!pads[i].is_constant() || pads[i].low() < 0) throw NotConstant{};
    const int before = bounded(pads[i].low(), "a pad", 0);
    const Extent total = max(x.extents()[axes[i]] + before + after, 0);
    const int64_t room = std::max<int64_t>(total.high() - before - x.extent(axes[i]), 0);
    x = with_extent(pad(masked(x, {axes[i]}, value), axes[i], before, room, value), axes[i], total);
  }
  return x;
}

Operand counted_top_k(Context& c) {
  if (!c.has(1) || c[1].constant()) return c.lower_plainly();
  const int axis = c.axis(c[0].rank(), -1);
  const Extent k = slice_bound(c, 1, 0, c[0].extent(axis));
  c.replace(1, c.make(make_vector(Ints{k.high()})));
  const Operand values = c.lower_plainly();
  if (c.wants(1)) c.set_output(1, with_extent(c.output(1), axis, k));
  return with_extent(values, axis, k);
}

/// For an operator whose result at each place depends on that place alone.
Operand counted_in_place(Context& c) {
  const Extents extents = c[0].extents();
  c.replace(0, uncounted(c[0]));
  return with_extents(c.lower_plainly(), extents);
}

Operand counted_resize(Context& c) {
  if (c.has(3) && !c[3].constant()) {
    // The batch may be given as the size that it has.
    Ints sizes;
    for (const Extent& size : listed_extents(c, 3)) {
      const bool is_batch = sizes.empty() && !c.has("axes") && size == c[0].extents().at(0);
      if (!size.is_constant() && !is_batch) throw NotConstant{};
      sizes.push_back(is_batch ? c[0].extent(0) : size.low());
    }
    c.replace(3, c.make(make_vector(sizes)));
  }
  if (uncounted(c[0], 0).is_counted()) throw NotConstant{};
  return c.lower_plainly();
}

}  // namespace

OperatorTable counted_shape_operators() {
  return {
      {"ConstantOfShape", counted_constant},
      {"Expand", [](Context& c) { return expanded_to(c[0], listed_extents(c, 1)); }},
      {"Flatten", counted_flatten},
      {"Pad", counted_pad},
      {"Range", counted_range},
      {"Reshape", counted_reshape},
      {"Resize", counted_resize},
      {"Slice", counted_slice},
      {"Split", counted_split},
      {"SplitToSequence", counted_split_to_sequence},
      {"Squeeze", counted_squeeze},
      {"Tile", counted_tile},
      {"TopK", counted_top_k},
      {"Trilu", counted_in_place},
  };
}

}  // namespace besra::lowering
