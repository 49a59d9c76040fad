#pragma once

// Follows the small tensors in which exporters work out shapes, where those depend on data.

#include "lower/algebra.hpp"

namespace besra::lowering {

/// The elements of a constant of whole numbers, or of a value that was worked out from shapes.
std::optional<Extents> elements_of(const Operand& x);

/// The i64 value of this shape that has these elements.
Operand from_elements(Emitter& emitter, const Extents& elements, const Shape& shape);

/// The elements of the result of `op`, if they can be told.
std::optional<Extents> elements_after(const Op& op, const Operands& inputs, const TensorType& out);

}  // namespace besra::lowering
