// Operators that make a tensor from a few numbers or from a shape.
#include <cmath>

#include "core/limits.hpp"
#include "lower/operators.hpp"
#include "lower/shape_values.hpp"
#include "network/element_types.hpp"

namespace besra::lowering {
namespace {

Operand constant(Context& c) {
  if (c.has("value_float")) return c.make(make_scalar(c.real("value_float")));
  if (c.has("value_floats")) return c.make(make_vector(c.reals("value_floats")));
  if (c.has("value_int")) return c.make(make_scalar(c.integer("value_int")));
  if (c.has("value_ints")) return c.make(make_vector(c.integers("value_ints")));
  if (c.has("value_string") || c.has("value_strings")) unsupported("a constant of strings");
  return c.make(c.tensor("value"));
}

Operand constant_of_shape(Context& c) {
  const Tensor value = c.has("value") ? c.tensor("value") : make_scalar(0.0F);
  return expand(reshape(c.make(value), {}), c.constant_ints(0));
}

Operand shape(Context& c) {
  const Extents extents = c[0].extents();
  const int64_t rank = c[0].rank();
  const auto place = [&](int64_t axis) {
    return extents.begin() + std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const auto first = place(c.integer("start", 0));
  const auto last = std::max(first, place(c.integer("end", rank)));
  return from_elements(c.emitter(), {first, last}, {last - first});
}

Operand range(Context& c) {
  c.ignore({"stash_type"});
  const double steps = std::ceil((c.constant_real(1) - c.constant_real(0)) / c.constant_real(2));
  require(std::isfinite(steps), "a range from {} to {} in steps of {} has no end",
          c.constant_real(0), c.constant_real(1), c.constant_real(2));
  const auto count = static_cast<int64_t>(std::clamp(steps, 0.0, limits::kTensorElements + 1.0));
  return cast(iota(c.emitter(), count), c[0].dtype()) * reshape(c[2], {}) + reshape(c[0], {});
}

/// For each element of the last two axes of `x`, its column less its row.
Operand diagonal_numbers(const Operand& x) {
  return iota(x.emitter(), x.extent(-1)) - unsqueeze(iota(x.emitter(), x.extent(-2)), 1);
}

Operand eye_like(Context& c) {
  const DType dtype = dtype_from_onnx(c.integer("dtype", onnx_code_of(c[0].dtype())));
  return cast(equal(diagonal_numbers(c[0]), c.make(make_scalar(c.integer("k", 0)))), dtype);
}

Operand triangle(Context& c) {
  const Operand diagonal = diagonal_numbers(c[0]);
  const Operand k = c.has(1) ? c[1] : like(diagonal, 0);
  const Operand dropped = c.flag("upper", true) ? less(diagonal, k) : less(k, diagonal);
  return select(dropped, like(c[0], 0), c[0]);
}

Operand one_hot(Context& c) {
  const int rank = c[0].rank() + 1;
  const int axis = c.axis(rank, -1);
  const int64_t depth = c.constant_int(1);
  const Operand classes = along_axis(iota(c.emitter(), depth), axis, rank);
  const Operand indices = unsqueeze(cast(c[0], DType::kI64), axis);
  const Operand hot = binary(op::Binary::kOr, equal(indices, classes),
                             equal(indices, classes + static_cast<double>(-depth)));
  const Operand values = reshape(c[2], {2});
  return select(hot, slice(values, 0, 1, 1), slice(values, 0, 0, 1));
}

}  // namespace

OperatorTable creation_operators() {
  return {
      {"Constant", constant},
      {"ConstantOfShape", constant_of_shape},
      {"EyeLike", eye_like},
      {"OneHot", one_hot},
      {"Range", range},
      {"Shape", shape},
      {"Size",
       [](Context& c) { return from_elements(c.emitter(), {product(c[0].extents())}, {}); }},
      {"Trilu", triangle},
  };
}

}  // namespace besra::lowering
