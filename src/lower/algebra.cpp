#include "lower/algebra.hpp"

#include <numeric>

namespace besra::lowering {

Operand emit(const Op& op, const Operands& inputs) {
  require(!inputs.empty(), "needs at least one input");
  return inputs.front().emitter().emit(op, inputs).front();
}

Operand like(const Operand& model, double value) {
  return filled(model.emitter(), model.dtype(), {}, value);
}

Operand filled(Emitter& emitter, DType dtype, const Shape& shape, double value) {
  if (value == 0) return emitter.constant(emitter.allocate(dtype, shape));
  return expand(emitter.constant(make_scalar(value).to(dtype)), shape);
}

Operand iota(Emitter& emitter, int64_t count) {
  const Tensor numbers = emitter.allocate(DType::kI64, {count});
  const std::span<int64_t> values = numbers.values<int64_t>();
  std::iota(values.begin(), values.end(), int64_t{0});
  return emitter.constant(numbers);
}

Axes axes_between(int first, int last) {
  Axes axes;
  for (int axis = first; axis < last; ++axis) axes.push_back(axis);
  return axes;
}

Operand unary(op::Unary::Kind kind, const Operand& x, float alpha, float beta) {
  return emit(op::Unary{kind, alpha, beta}, {x});
}

Operand binary(op::Binary::Kind kind, const Operand& a, const Operand& b) {
  const int rank = std::max(a.rank(), b.rank());
  return emit(op::Binary{kind}, {with_rank(a, rank), with_rank(b, rank)});
}

Operand select(const Operand& condition, const Operand& a, const Operand& b) {
  const int rank = std::max({condition.rank(), a.rank(), b.rank()});
  return emit(op::Select{}, {with_rank(condition, rank), with_rank(a, rank), with_rank(b, rank)});
}

Operand cast(const Operand& x, DType dtype) {
  dtype = computed_type(dtype);
  if (dtype == x.dtype()) return x;
  if (dtype == DType::kF32 && x.float_form()) return x.float_form();
  return emit(op::Cast{dtype}, {x});
}

Operand operator+(const Operand& a, const Operand& b) { return binary(op::Binary::kAdd, a, b); }
Operand operator-(const Operand& a, const Operand& b) { return binary(op::Binary::kSub, a, b); }
Operand operator*(const Operand& a, const Operand& b) { return binary(op::Binary::kMul, a, b); }
Operand operator/(const Operand& a, const Operand& b) { return binary(op::Binary::kDiv, a, b); }
Operand operator+(const Operand& a, double b) { return b == 0 ? a : a + like(a, b); }
Operand operator*(const Operand& a, double b) { return b == 1 ? a : a * like(a, b); }
Operand less(const Operand& a, const Operand& b) { return binary(op::Binary::kLess, a, b); }
Operand equal(const Operand& a, const Operand& b) { return binary(op::Binary::kEqual, a, b); }

Operand matmul(const Operand& a, const Operand& b) {
  require(a.rank() > 0 && b.rank() > 0, "cannot multiply {} by {}", a.type(), b.type());
  const int rank = std::max({a.rank(), b.rank(), 2});
  const Operand right = b.rank() == 1 ? unsqueeze(b, 1) : b;
  const Operand product = emit(op::MatMul{}, {with_rank(a, rank), with_rank(right, rank)});
  Axes added;
  if (a.rank() == 1) added.push_back(rank - 2);
  if (b.rank() == 1) added.push_back(rank - 1);
  return squeeze(product, added);
}

Operand reduce(op::Reduce::Kind kind, const Operand& x, Axes axes) {
  return axes.empty() ? x : emit(op::Reduce{kind, std::move(axes)}, {x});
}

Operand reshape(const Operand& x, Shape shape) {
  return shape == x.shape() ? x : emit(op::Reshape{std::move(shape)}, {x});
}

Operand with_rank(const Operand& x, int rank) {
  require(x.rank() <= rank, "{} has more than {} axes", x.type(), rank);
  Shape shape = x.shape();
  shape.insert(shape.begin(), rank - x.rank(), 1);
  return reshape(x, std::move(shape));
}

Operand along_axis(const Operand& vector, int axis, int rank) {
  Shape shape(rank, 1);
  if (vector.size() != 1) shape[normalize_axis(axis, rank)] = vector.size();
  return reshape(vector, std::move(shape));
}

Operand flatten(const Operand& x, int axis) {
  require(0 <= axis && axis <= x.rank(), "axis {} is outside {}", axis, x.type());
  return reshape(x,
                 {extent_between(x.shape(), 0, axis), extent_between(x.shape(), axis, x.rank())});
}

Operand unsqueeze(const Operand& x, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + normalize_axis(axis, x.rank() + 1), 1);
  return reshape(x, std::move(shape));
}

Operand squeeze(const Operand& x, const Axes& axes) {
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!std::ranges::binary_search(axes, axis)) {
      shape.push_back(x.shape()[axis]);
    } else {
      require(x.shape()[axis] == 1, "cannot remove axis {} of {}", axis, x.type());
    }
  }
  return reshape(x, std::move(shape));
}

Operand transpose(const Operand& x, Axes order) {
  return order == axes_between(0, x.rank()) ? x : emit(op::Transpose{std::move(order)}, {x});
}

Operand transpose_matrices(const Operand& x) {
  require(x.rank() >= 2, "{} is not a matrix", x.type());
  Axes order = axes_between(0, x.rank());
  std::swap(order.end()[-1], order.end()[-2]);
  return transpose(x, std::move(order));
}

Operand expand(const Operand& x, const Shape& shape) {
  const Operand aligned = with_rank(x, static_cast<int>(shape.size()));
  return aligned.shape() == shape ? aligned : emit(op::Expand{shape}, {aligned});
}

Operand slice(const Operand& x, int axis, int64_t start, int64_t count, int64_t step) {
  if (count <= 1) step = 1;
  if (count == x.extent(axis) && start == 0 && step == 1) return x;
  op::Slice part{Shape(x.rank(), 0), Shape(x.rank(), 1), x.shape()};
  axis = normalize_axis(axis, x.rank());
  part.start[axis] = start;
  part.step[axis] = step;
  part.shape[axis] = count;
  return emit(part, {x});
}

Operand flip(const Operand& x, int axis) {
  const int64_t extent = x.extent(axis);
  return extent <= 1 ? x : slice(x, axis, extent - 1, extent, -1);
}

Operand concat(const Operands& parts, int axis) {
  return parts.size() == 1 ? parts.front() : emit(op::Concat{axis}, parts);
}

Operand pad(const Operand& x, int axis, int64_t before, int64_t after, double value) {
  const int64_t start = std::max<int64_t>(-before, 0);
  const int64_t count = x.extent(axis) - start + std::min<int64_t>(after, 0);
  const Operand kept = slice(x, axis, start, count);
  if (before <= 0 && after <= 0) return kept;
  op::Pad padding{Shape(x.rank(), 0), Shape(x.rank(), 0), value};
  axis = normalize_axis(axis, x.rank());
  padding.before[axis] = std::max<int64_t>(before, 0);
  padding.after[axis] = std::max<int64_t>(after, 0);
  return emit(padding, {kept});
}

Operand channels_last(const Operand& x) { return transpose(x, {0, 2, 3, 1}); }
Operand channels_first(const Operand& x) { return transpose(x, {0, 3, 1, 2}); }

}  // namespace besra::lowering
