#pragma once

#include <span>

#include "reference/reference.hpp"

// One overload an operator. The inputs have been checked, and `out` is the inferred type.
namespace besra::reference {

using Inputs = std::span<const Tensor>;

Tensor compute(const op::Unary& unary, Inputs in, const TensorType& out);
Tensor compute(const op::Binary& binary, Inputs in, const TensorType& out);
Tensor compute(const op::Select& select, Inputs in, const TensorType& out);
Tensor compute(const op::Cast& cast, Inputs in, const TensorType& out);
Tensor compute(const op::Quantize& quantize, Inputs in, const TensorType& out);
Tensor compute(const op::Dequantize& dequantize, Inputs in, const TensorType& out);

Tensor compute(const op::Conv& conv, Inputs in, const TensorType& out);
Tensor compute(const op::Pool& pool, Inputs in, const TensorType& out);
Tensor compute(const op::Upsample& upsample, Inputs in, const TensorType& out);
Tensor compute(const op::Resample& resample, Inputs in, const TensorType& out);
Tensor compute(const op::GridSample& sample, Inputs in, const TensorType& out);

Tensor compute(const op::MatMul& product, Inputs in, const TensorType& out);
Tensor compute(const op::Softmax& softmax, Inputs in, const TensorType& out);
Tensor compute(const op::LayerNorm& norm, Inputs in, const TensorType& out);
Tensor compute(const op::Reduce& reduce, Inputs in, const TensorType& out);
Tensor compute(const op::CumSum& sum, Inputs in, const TensorType& out);
/// Gives the indices.
Tensor compute(const op::TopK& top, Inputs in, const TensorType& out);

Tensor compute(const op::Attention& attention, Inputs in, const TensorType& out);
Tensor compute(const op::DeformableAttention& attention, Inputs in, const TensorType& out);

Tensor compute(const op::Reshape& reshape, Inputs in, const TensorType& out);
Tensor compute(const op::Transpose& transpose, Inputs in, const TensorType& out);
Tensor compute(const op::Slice& slice, Inputs in, const TensorType& out);
Tensor compute(const op::Concat& concat, Inputs in, const TensorType& out);
Tensor compute(const op::Expand& expand, Inputs in, const TensorType& out);
Tensor compute(const op::Pad& pad, Inputs in, const TensorType& out);
Tensor compute(const op::Gather& gather, Inputs in, const TensorType& out);
Tensor compute(const op::GatherElements& gather, Inputs in, const TensorType& out);
Tensor compute(const op::ScatterElements& scatter, Inputs in, const TensorType& out);

Tensor compute(const op::RoiAlign& align, Inputs in, const TensorType& out);
Tensor compute(const op::Counted& counted, Inputs in, const TensorType& out);
// These give the places and the counts.
std::vector<Tensor> compute(const op::Compact& compact, Inputs in);
std::vector<Tensor> compute(const op::Nms& nms, Inputs in);

/// A shape seen as [outer, length, inner] around one axis.
struct Lines {
  Lines(const Shape& shape, int axis)
      : outer(extent_between(shape, 0, axis)),
        length(shape[axis]),
        inner(extent_between(shape, axis + 1, static_cast<int>(shape.size()))) {}

  int64_t count() const { return outer * inner; }
  /// The offset of element `i` of a line.
  int64_t at(int64_t line, int64_t i) const {
    return (line / inner * length + i) * inner + line % inner;
  }

  int64_t outer, length, inner;
};

/// Calls `kernel` with a float for floating-point types and an int64_t for the rest. The kernel
/// works in that type, and its result is converted to `result`.
template <class Kernel>
Tensor in_working_type(DType input, DType result, Kernel&& kernel) {
  return (is_float(input) ? kernel(float{}) : kernel(int64_t{})).to(result);
}

// Integers wrap, where signed overflow would be undefined.
inline double plus(double a, double b) { return a + b; }
inline double times(double a, double b) { return a * b; }
inline int64_t plus(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
}
inline int64_t times(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b));
}

template <class T>
using Accumulator = std::conditional_t<std::is_floating_point_v<T>, double, int64_t>;

}  // namespace besra::reference
