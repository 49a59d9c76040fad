// The operators that move elements without looking at them.
#include <cstring>

#include "core/walk.hpp"
#include "reference/kernels.hpp"

namespace besra::reference {
namespace {

/// Copies elements between two tensors of one type.
class Mover {
 public:
  Mover(const Tensor& from, const Tensor& to)
      : from_(static_cast<const std::byte*>(from.data())),
        to_(static_cast<std::byte*>(to.data())),
        size_(size_of(to.dtype())) {}

  void operator()(int64_t from, int64_t to, int64_t count = 1) const {
    // A copy of a size that the compiler knows is one instruction.
    if (count * size_ == sizeof(float)) {
      std::memcpy(to_ + to * size_, from_ + from * size_, sizeof(float));
    } else {
      std::memcpy(to_ + to * size_, from_ + from * size_, count * size_);
    }
  }

 private:
  const std::byte* from_;
  std::byte* to_;
  std::size_t size_;
};

Tensor read_strided(const Tensor& x, const Shape& shape, int64_t start, Shape strides) {
  Tensor result(x.dtype(), shape);
  const Mover move(x, result);
  walk(shape, std::array{std::move(strides)},
       [&](int64_t i, const auto& at) { move(start + at[0], i); });
  return result;
}

int64_t within(int64_t index, int64_t extent) {
  return std::clamp<int64_t>(index < 0 ? index + extent : index, 0, extent - 1);
}

/// Calls visit(i, offset) with the offset in a tensor of `shape` that indices[i] points to.
template <class Visitor>
void follow_indices(const Shape& shape, const Tensor& indices, int axis, Visitor&& visit) {
  Shape strides = dense_strides(shape);
  const int64_t step = std::exchange(strides[axis], 0);
  const auto index = indices.values<int64_t>();
  walk(indices.shape(), std::array{strides},
       [&](int64_t i, const auto& at) { visit(i, at[0] + within(index[i], shape[axis]) * step); });
}

}  // namespace

Tensor compute(const op::Reshape& reshape, Inputs in, const TensorType&) {
  return in[0].reshaped(reshape.shape);
}

Tensor compute(const op::Transpose& transpose, Inputs in, const TensorType& out) {
  const Shape dense = dense_strides(in[0].shape());
  Shape strides(dense.size());
  for (int axis = 0; axis < out.rank(); ++axis) strides[axis] = dense[transpose.order[axis]];
  return read_strided(in[0], out.shape, 0, strides);
}

Tensor compute(const op::Slice& slice, Inputs in, const TensorType& out) {
  if (out.size() == 0) return {out.dtype, out.shape};
  Shape strides = dense_strides(in[0].shape());
  int64_t start = 0;
  for (int axis = 0; axis < out.rank(); ++axis) {
    start += slice.start[axis] * strides[axis];
    strides[axis] *= slice.step[axis];
  }
  return read_strided(in[0], out.shape, start, strides);
}

Tensor compute(const op::Expand&, Inputs in, const TensorType& out) {
  return read_strided(in[0], out.shape, 0, broadcast_strides(in[0].shape()));
}

Tensor compute(const op::Concat& concat, Inputs in, const TensorType& out) {
  Tensor result(out.dtype, out.shape);
  const Lines to(out.shape, concat.axis);
  int64_t start = 0;
  for (const Tensor& part : in) {
    const Mover move(part, result);
    const int64_t block = part.shape()[concat.axis] * to.inner;
    for (int64_t i = 0; i < to.outer; ++i) move(i * block, i * to.length * to.inner + start, block);
    start += block;
  }
  return result;
}

Tensor compute(const op::Pad& pad, Inputs in, const TensorType& out) {
  Tensor result =
      read_strided(make_scalar(pad.value).to(out.dtype), out.shape, 0, Shape(out.rank()));
  const Shape strides = dense_strides(out.shape);
  int64_t start = 0;
  for (int axis = 0; axis < out.rank(); ++axis) start += pad.before[axis] * strides[axis];
  const Mover move(in[0], result);
  walk(in[0].shape(), std::array{strides},
       [&](int64_t i, const auto& at) { move(i, start + at[0]); });
  return result;
}

Tensor compute(const op::Gather& gather, Inputs in, const TensorType& out) {
  Tensor result(out.dtype, out.shape);
  const Mover move(in[0], result);
  const Lines from(in[0].shape(), gather.axis);
  int64_t written = 0;
  for (int64_t i = 0; i < from.outer; ++i) {
    for (const int64_t index : in[1].values<int64_t>()) {
      move((i * from.length + within(index, from.length)) * from.inner, written, from.inner);
      written += from.inner;
    }
  }
  return result;
}

Tensor compute(const op::GatherElements& gather, Inputs in, const TensorType& out) {
  Tensor result(out.dtype, out.shape);
  const Mover move(in[0], result);
  follow_indices(in[0].shape(), in[1], gather.axis, [&](int64_t i, int64_t at) { move(at, i); });
  return result;
}

Tensor compute(const op::ScatterElements& scatter, Inputs in, const TensorType& out) {
  Tensor result = in[0].clone();
  const Mover move(in[2], result);
  follow_indices(out.shape, in[1], scatter.axis, [&](int64_t i, int64_t at) { move(i, at); });
  return result;
}

}  // namespace besra::reference
