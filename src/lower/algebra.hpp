#pragma once

// The primitives as functions of operands, with NumPy's broadcasting. Each leaves out a node that
// would change nothing.

#include "lower/operand.hpp"

namespace besra::lowering {

using Operands = std::vector<Operand>;
using Axes = std::vector<int>;

template <class... Ops>
bool is_any_of(const Op& op) {
  return (std::holds_alternative<Ops>(op) || ...);
}

/// The first output of `op`.
Operand emit(const Op& op, const Operands& inputs);

/// A scalar of the element type of `model`.
Operand like(const Operand& model, double value);
Operand filled(Emitter& emitter, DType dtype, const Shape& shape, double value);
/// The i64 vector 0, 1, ... `count` - 1.
Operand iota(Emitter& emitter, int64_t count);
/// The numbers from `first` up to, but without, `last`.
Axes axes_between(int first, int last);

Operand unary(op::Unary::Kind kind, const Operand& x, float alpha = 0, float beta = 0);
Operand binary(op::Binary::Kind kind, const Operand& a, const Operand& b);
Operand select(const Operand& condition, const Operand& a, const Operand& b);
Operand cast(const Operand& x, DType dtype);
Operand operator+(const Operand& a, const Operand& b);
Operand operator-(const Operand& a, const Operand& b);
Operand operator*(const Operand& a, const Operand& b);
Operand operator/(const Operand& a, const Operand& b);
Operand operator+(const Operand& a, double b);
Operand operator*(const Operand& a, double b);
Operand less(const Operand& a, const Operand& b);
Operand equal(const Operand& a, const Operand& b);

/// NumPy's matmul.
Operand matmul(const Operand& a, const Operand& b);
Operand reduce(op::Reduce::Kind kind, const Operand& x, Axes axes);

Operand reshape(const Operand& x, Shape shape);
/// With leading axes of extent 1.
Operand with_rank(const Operand& x, int rank);
/// A vector or scalar, laid along `axis` of a value that has `rank` axes.
Operand along_axis(const Operand& vector, int axis, int rank);
/// As [the axes before `axis`, the others].
Operand flatten(const Operand& x, int axis);
/// With a new axis of extent 1 at `axis`.
Operand unsqueeze(const Operand& x, int axis);
/// Without the rising `axes`, whose extents are 1.
Operand squeeze(const Operand& x, const Axes& axes);
Operand transpose(const Operand& x, Axes order);
/// With the last two axes swapped.
Operand transpose_matrices(const Operand& x);
Operand expand(const Operand& x, const Shape& shape);
Operand slice(const Operand& x, int axis, int64_t start, int64_t count, int64_t step = 1);
Operand flip(const Operand& x, int axis);
Operand concat(const Operands& parts, int axis);
/// Pads one axis with `value`, or crops it by a negative amount.
Operand pad(const Operand& x, int axis, int64_t before, int64_t after, double value = 0);

/// [N,C,H,W] to [N,H,W,C], and back.
Operand channels_last(const Operand& x);
Operand channels_first(const Operand& x);

}  // namespace besra::lowering
