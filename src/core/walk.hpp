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
  // The last axis has a loop of its own, which is where the time goes.
  const std::size_t outer = std::max<std::size_t>(shape.size(), 1) - 1;
  const int64_t length = shape.empty() ? 1 : shape.back();
  std::array<int64_t, N> steps{};
  for (std::size_t k = 0; k < N && !shape.empty(); ++k) steps[k] = strides[k][outer];
  for (int64_t index = 0; index < count; index += length) {
    std::array<int64_t, N> at = offsets;
    for (int64_t i = 0; i < length; ++i) {
      visit(index + i, at);
      for (std::size_t k = 0; k < N; ++k) at[k] += steps[k];
    }
    for (std::size_t axis = outer; axis-- > 0;) {
      for (std::size_t k = 0; k < N; ++k) offsets[k] += strides[k][axis];
      if (++position[axis] < shape[axis]) break;
      for (std::size_t k = 0; k < N; ++k) offsets[k] -= strides[k][axis] * shape[axis];
      position[axis] = 0;
    }
  }
}

}  // namespace besra
