#pragma once

#include <optional>
#include <vector>

#include "core/tensor.hpp"

namespace besra {

/// As op::Transpose's: axis i of the result is axis order[i] of the input.
using AxisOrder = std::vector<int>;

AxisOrder identity_order(int rank);
AxisOrder inverse(const AxisOrder& order);

template <class T>
std::vector<T> permuted(const std::vector<T>& values, const AxisOrder& order) {
  std::vector<T> result;
  result.reserve(order.size());
  for (const int axis : order) result.push_back(values[axis]);
  return result;
}

/// Whether the transpose moves only extents of 1, and so no data.
bool keeps_memory_order(const Shape& shape, const AxisOrder& order);

/// reshape(transpose(x)) as transpose(y), with y as near to x in memory as it can be:
/// y = reshape(transpose(reshape(x, pieces), shuffle), stored).
struct SunkReshape {
  Shape pieces;
  AxisOrder shuffle;  ///< The identity, unless the reshape joins axes that lie apart in x.
  Shape stored;
  AxisOrder order;
};

/// Fails if the reshape cuts across axes, as from [2,3] to [3,2].
std::optional<SunkReshape> sink_reshape(const Shape& x, const AxisOrder& order, const Shape& to);

}  // namespace besra
