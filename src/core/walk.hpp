#pragma once

#include <array>

#include "core/tensor.hpp"

namespace besra {

/// Dense strides, with 0 for extents of 1 so that they broadcast.
inline Shape broadcast_strides(const Shape& shape) {
  Shape strides = dense_strides(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  return strides;
}

/// Calls visit(index, offsets) for each element of `shape` in row-major order, where offsets[k] is
/// the element's position under strides[k].
template <std::size_t N, class Visitor>
void walk(const Shape& shape, const std::array<Shape, N>& strides, Visitor&& visit) {
  const int64_t count = element_count(shape);
  Shape position(shape.size());
  std::array<int64_t, N> offsets{};
  for (int64_t index = 0; index < count; ++index) {
    visit(index, offsets);
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      for (std::size_t k = 0; k < N; ++k) offsets[k] += strides[k][axis];
      if (++position[axis] < shape[axis]) break;
      for (std::size_t k = 0; k < N; ++k) offsets[k] -= strides[k][axis] * shape[axis];
      position[axis] = 0;
    }
  }
}

}  // namespace besra
