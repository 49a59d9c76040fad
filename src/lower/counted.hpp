#pragma once

// Counted tensors. Along a counted axis a value has room for the most that its extent can be, and
// the entries past that extent hold anything. All here throws NotConstant at what it cannot
// express.

#include "lower/algebra.hpp"

namespace besra::lowering {

/// With all of its capacity as its shape.
Operand uncounted(const Operand& x);
Operand uncounted(const Operand& x, int axis);

/// The start of `x` up to these extents, padded with zeros where they may pass its shape.
Operand with_extents(const Operand& x, const Extents& extents);
Operand with_extent(const Operand& x, int axis, const Extent& extent);

/// Bools that broadcast to the shape of `x`: true within its extents along `axes`.
Operand within_extents(const Operand& x, const Axes& axes);
/// With `value` past its extents along `axes`, which are then no longer counted.
Operand masked(const Operand& x, const Axes& axes, double value);
/// What two extents broadcast to.
Extent broadcast_extent(const Extent& a, const Extent& b);
/// Repeats the axes whose extent is 1, at run time if only that shows it.
Operand broadcast_to(const Operand& x, const Extents& extents);
/// ONNX's Reshape, for any extents.
Operand reshape_to(const Operand& x, const Extents& extents);

/// Whether the integers were found by a search, so that none is negative.
bool holds_places(const Operand& x);
/// A smaller value that broadcasts to the uncounted `x`, or else `x`.
Operand before_expand(const Operand& x);

/// The places of the true elements, in the capacity's row-major order, as a counted vector.
Operand true_places(const Operand& flags);

/// What Emitter::emit() does where an input is counted.
Operands emit_counted(const Op& op, const Operands& inputs);

}  // namespace besra::lowering
