// Gathering and scattering, where the data or the indices are counted.
#include "lower/counted.hpp"
#include "lower/operators.hpp"

namespace besra::lowering {
namespace {

/// As i64, with those that count from the end resolved.
Operand from_front(const Operand& given, const Extent& extent) {
  const Operand indices = cast(given, DType::kI64);
  Emitter& emitter = indices.emitter();
  if (holds_places(indices)) return indices;
  return select(less(indices, like(indices, 0)), indices + extent.value(emitter), indices);
}

Operand counted_gather(Context& c) {
  const int axis = c.axis(c[0].rank(), 0);
  if (const Extent extent = c[0].extents()[axis]; !extent.is_constant()) {
    c.replace(1, from_front(c[1], extent));
    c.replace(0, uncounted(c[0], axis));
  }
  return c.lower_plainly();
}

/// The uncounted indices of GatherND or ScatterND, into the capacity of `x` from axis `first` on.
Operand coordinates_from_front(const Operand& x, const Operand& given, int first) {
  const int64_t depth = given.extent(-1);
  require(first >= 0 && first + depth <= x.rank(), "the indices {} do not fit {}", given.type(),
          x.type());
  if (!given.extents().back().is_constant()) throw NotConstant{};
  const Operand indices = uncounted(given);
  if (holds_places(indices)) return indices;
  Operands columns;
  for (int i = 0; i < depth; ++i)
    columns.push_back(from_front(slice(indices, -1, i, 1), x.extents()[first + i]));
  return concat(columns, indices.rank() - 1);
}

Operand counted_gather_nd(Context& c) {
  const Extents from = c[0].extents();
  Extents extents = c[1].extents();
  const int batch_axes = normalize_axis(c.integer("batch_dims", 0), c[1].rank());
  const Operand indices = coordinates_from_front(c[0], c[1], batch_axes);
  if (!std::equal(from.begin(), from.begin() + batch_axes, extents.begin())) throw NotConstant{};
  extents.pop_back();
  extents.insert(extents.end(), from.begin() + batch_axes + indices.extent(-1), from.end());
  c.replace(0, uncounted(c[0]));
  c.replace(1, indices);
  return with_extents(c.lower_plainly(), extents);
}

/// ScatterElements of those updates that are `valid`. The others go to a spare place.
Operand scatter_valid(const Operand& x, const Operand& places, const Operand& valid,
                      const Operand& updates, int axis) {
  const int64_t extent = x.extent(axis);
  const Operand spared = select(valid, places, like(places, static_cast<double>(extent)));
  return slice(emit(op::ScatterElements{axis}, {pad(x, axis, 0, 1), spared, updates}), axis, 0,
               extent);
}

/// Scatters whole slices along `axis`, to the vector `places`. Each slice of the result gathers its
/// update, so that only the small vector is scattered.
Operand scatter_slices(const Operand& x, const Operand& places, const Operand& valid,
                       const Operand& updates, int axis) {
  Emitter& emitter = x.emitter();
  const Operand sources = scatter_valid(filled(emitter, DType::kI64, {x.extent(axis)}, -1), places,
                                        valid, iota(emitter, places.size()), 0);
  const Operand is_updated = along_axis(less(like(sources, -1), sources), axis, x.rank());
  return select(is_updated, emit(op::Gather{axis}, {updates, sources}), before_expand(x));
}

void expect_no_reduction(Context& c) {
  if (c.text("reduction", "none") != "none") throw NotConstant{};
}

Operand counted_scatter_elements(Context& c) {
  expect_no_reduction(c);
  const int axis = c.axis(c[0].rank(), 0);
  const Operand x = uncounted(c[0]);
  require(c[1].rank() == x.rank() && c[2].rank() == x.rank(), "the indices {} do not fit {}",
          c[1].type(), x.type());
  const Extents extents = c[0].extents();
  const Operand updates = uncounted(with_extents(c[2], c[1].extents()));
  const Operand valid = within_extents(c[1], axes_between(0, x.rank()));
  const Operand narrow = before_expand(uncounted(c[1]));
  const int64_t count = c[1].extent(axis);
  if (with_extent(c[1], axis, extents[axis]).extents() == extents && narrow.size() == count &&
      narrow.extent(axis) == count) {
    const Operand places = from_front(reshape(narrow, {count}), extents[axis]);
    const Operand inside = within_extents(c[1], {axis});
    return with_extents(scatter_slices(x, places, reshape(inside, {inside.size()}), updates, axis),
                        extents);
  }
  Operand roomy = x;
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis)
      roomy = pad(roomy, other, 0, std::max<int64_t>(c[1].extent(other) - x.extent(other), 0));
  }
  const Operand places = from_front(uncounted(c[1]), extents[axis]);
  return with_extents(scatter_valid(roomy, places, valid, updates, axis), extents);
}

Operand counted_scatter_nd(Context& c) {
  expect_no_reduction(c);
  const Operand x = uncounted(c[0]);
  const Extents extents = c[0].extents();
  const Operand indices = coordinates_from_front(c[0], c[1], 0);
  const auto depth = static_cast<int>(indices.extent(-1));
  Extents wanted = c[1].extents();
  wanted.pop_back();
  wanted.insert(wanted.end(), extents.begin() + depth, extents.end());
  require(c[2].rank() == std::ssize(wanted), "the updates {} do not fit the indices {}",
          c[2].type(), c[1].type());

  const Operand places = flat_indices(x, indices, 0);
  const int64_t count = places.size();
  const Operand valid = expand(within_extents(c[1], axes_between(0, c[1].rank())), places.shape());
  // The indexed axes as one, and the others as they are.
  const auto in_slices = [&](const Operand& value, int64_t slices) {
    Shape shape(x.shape().begin() + depth - 1, x.shape().end());
    shape[0] = slices;
    return reshape(value, shape);
  };
  const Operand result = scatter_slices(in_slices(x, extent_between(x.shape(), 0, depth)),
                                        reshape(places, {count}), reshape(valid, {count}),
                                        in_slices(uncounted(with_extents(c[2], wanted)), count), 0);
  return with_extents(reshape(result, x.shape()), extents);
}

}  // namespace

OperatorTable counted_indexing_operators() {
  return {
      {"Gather", counted_gather},
      {"GatherElements", counted_gather},
      {"GatherND", counted_gather_nd},
      {"Scatter", counted_scatter_elements},
      {"ScatterElements", counted_scatter_elements},
      {"ScatterND", counted_scatter_nd},
  };
}

}  // namespace besra::lowering
