// Operators that read or write at computed places.
#include <cmath>

#include "lower/counted.hpp"
#include "lower/operators.hpp"

namespace besra::lowering {
namespace {

/// As i64. The primitives clamp an index, so one that is known to be wrong is reported here.
Operand checked_indices(const Operand& given, int64_t extent) {
  Operand indices = cast(given, DType::kI64);
  if (!indices.constant()) return indices;
  for (const int64_t index : indices.constant().values<int64_t>()) {
    require(-extent <= index && index < extent, "the index {} is outside an extent of {}", index,
            extent);
  }
  return indices;
}

Operand gather(Context& c) {
  const Operand& x = c[0];
  const int axis = c.axis(x.rank(), 0);
  const Operand indices = checked_indices(c[1], x.extent(axis));
  if (!indices.constant() || indices.size() != 1) return emit(op::Gather{axis}, {x, indices});
  // One known index is a slice, which a back end can treat as a view.
  const int64_t index = indices.constant().values<int64_t>().front();
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.rank(), 1);
  return reshape(slice(x, axis, index < 0 ? index + x.extent(axis) : index, 1), shape);
}

Operand gather_elements(Context& c) {
  const int axis = c.axis(c[0].rank(), 0);
  return emit(op::GatherElements{axis}, {c[0], checked_indices(c[1], c[0].extent(axis))});
}

Operand gather_nd(Context& c) {
  const Operand& x = c[0];
  const Operand& indices = c[1];
  const int batch_axes = normalize_axis(c.integer("batch_dims", 0), indices.rank());
  const Operand flat = flat_indices(x, indices, batch_axes);
  const int end = batch_axes + static_cast<int>(indices.extent(-1));
  Operand rows = flatten(flat, batch_axes);
  if (batch_axes > 0) {
    require(rows.extent(0) == extent_between(x.shape(), 0, batch_axes),
            "the indices {} do not fit {}", indices.type(), x.type());
    const int64_t rows_in_batch = extent_between(x.shape(), batch_axes, end);
    rows = rows + unsqueeze(iota(c.emitter(), rows.extent(0)) * rows_in_batch, 1);
  }
  Shape shape(indices.shape().begin(), indices.shape().end() - 1);
  shape.insert(shape.end(), x.shape().begin() + end, x.shape().end());
  return reshape(emit(op::Gather{0}, {flatten(x, end), rows}), shape);
}

enum Reduction { kReplace, kAddition, kMultiply, kMaximum, kMinimum, kAverage };

/// Updates that meet in one place are combined in order, which no primitive does.
Operand scatter_combining(const Operand& x, const Operand& indices, const Operand& updates,
                          int axis, Reduction reduction) {
  Emitter& emitter = x.emitter();
  const Operand numbers = reshape(iota(emitter, x.size()), x.shape());
  const Operand places = emit(op::GatherElements{axis}, {numbers, indices});
  require(updates.shape() == indices.shape(), "the updates {} do not fit the indices {}",
          updates.type(), indices.type());
  std::vector<double> result = to_vector<double>(constant_of(x));
  const std::vector<double> values = to_vector<double>(constant_of(updates));
  const double* update = values.data();
  std::vector<int> counts(result.size(), 1);
  for (const int64_t place : constant_of(places).values<int64_t>()) {
    double& value = result[place];
    if (reduction == kAddition || reduction == kAverage) value += *update;
    if (reduction == kMultiply) value *= *update;
    if (reduction == kMaximum) value = std::max(value, *update);
    if (reduction == kMinimum) value = std::min(value, *update);
    ++update;
    ++counts[place];
  }
  for (std::size_t i = 0; reduction == kAverage && i < result.size(); ++i) {
    result[i] = is_float(x.dtype()) ? result[i] / counts[i] : std::floor(result[i] / counts[i]);
  }
  return emitter.constant(make_tensor(x.shape(), result).to(x.dtype()));
}

Operand scatter(Context& c, const Operand& x, const Operand& indices, const Operand& updates,
                int axis) {
  const auto reduction =
      static_cast<Reduction>(c.choice("reduction", {"none", "add", "mul", "max", "min", "mean"}));
  if (reduction != kReplace) return scatter_combining(x, indices, updates, axis, reduction);
  return emit(op::ScatterElements{axis}, {x, indices, updates});
}

Operand scatter_elements(Context& c) {
  const int axis = c.axis(c[0].rank(), 0);
  return scatter(c, c[0], checked_indices(c[1], c[0].extent(axis)), c[2], axis);
}

Operand scatter_nd(Context& c) {
  const Operand flat = flat_indices(c[0], c[1], 0);
  const Operand rows = flatten(c[0], static_cast<int>(c[1].extent(-1)));
  const Shape shape{flat.size(), rows.extent(1)};
  const Operand indices = expand(reshape(flat, {flat.size(), 1}), shape);
  return reshape(scatter(c, rows, indices, reshape(c[2], shape), 0), c[0].shape());
}

}  // namespace

Operand flat_indices(const Operand& x, const Operand& indices, int first) {
  const int64_t depth = indices.extent(-1);
  require(0 < depth && first + depth <= x.rank(), "the indices {} do not fit {}", indices.type(),
          x.type());
  Operand flat;
  for (int i = 0; i < depth; ++i) {
    const int64_t extent = x.extent(first + i);
    const Operand index = checked_indices(slice(indices, -1, i, 1), extent);
    const Operand positive =
        holds_places(index) ? index : binary(op::Binary::kMod, index, like(index, extent));
    flat = i == 0 ? positive : flat * extent + positive;
  }
  return flat;
}

OperatorTable indexing_operators() {
  return {
      {"Gather", gather},
      {"GatherElements", gather_elements},
      {"GatherND", gather_nd},
      {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements},
      {"ScatterND", scatter_nd},
  };
}

}  // namespace besra::lowering
