#include "passes/axis_order.hpp"

#include <numeric>

#include "core/limits.hpp"

namespace besra {
namespace {

/// A factor of one axis before a reshape, and of one axis after it.
struct Piece {
  int64_t extent;
  int from_axis;
  int to_axis;
};

std::optional<std::vector<Piece>> common_pieces(Shape from, Shape to) {
  std::vector<Piece> pieces;
  for (int i = 0, j = 0; i < std::ssize(from) && j < std::ssize(to);) {
    const int64_t extent = std::min(from[i], to[j]);
    if (extent == 0 || std::max(from[i], to[j]) % extent != 0) return std::nullopt;
    if (extent > 1) pieces.push_back({extent, i, j});
    from[i] /= extent;
    to[j] /= extent;
    if (from[i] == 1) ++i;
    if (to[j] == 1) ++j;
  }
  return pieces;
}

}  // namespace

AxisOrder identity_order(int rank) {
  AxisOrder order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

AxisOrder inverse(const AxisOrder& order) {
  AxisOrder result(order.size());
  for (int axis = 0; axis < std::ssize(order); ++axis) result[order[axis]] = axis;
  return result;
}

bool keeps_memory_order(const Shape& shape, const AxisOrder& order) {
  AxisOrder moved = order;
  std::erase_if(moved, [&](int axis) { return shape[axis] == 1; });
  return std::ranges::is_sorted(moved);
}

std::optional<SunkReshape> sink_reshape(const Shape& x, const AxisOrder& order, const Shape& to) {
  const auto found = common_pieces(permuted(x, order), to);
  if (!found || std::ssize(*found) > limits::kTensorRank) return std::nullopt;
  const std::vector<Piece>& pieces = *found;
  const int count = static_cast<int>(pieces.size());

  AxisOrder in_memory = identity_order(count);
  std::ranges::stable_sort(in_memory, {},
                           [&](int piece) { return order[pieces[piece].from_axis]; });
  const AxisOrder position = inverse(in_memory);

  // Each new axis goes where its largest piece lies, so channels stay last when pixels are moved
  // into them or out of them. Extents of 1 go first.
  std::vector<std::pair<int64_t, int>> largest(to.size(), {0, -1});
  for (int piece = 0; piece < count; ++piece) {
    auto& best = largest[pieces[piece].to_axis];
    best = std::max(best, {pieces[piece].extent, position[piece]});
  }
  // But those at the end stay behind an axis that lies last, as for stacking pairs of channels.
  if (count > 0 && in_memory.back() == count - 1) {
    for (std::size_t axis = pieces.back().to_axis + 1; axis < to.size(); ++axis) {
      largest[axis].second = count;
    }
  }
  AxisOrder stored_axes = identity_order(static_cast<int>(to.size()));
  std::ranges::stable_sort(stored_axes, {}, [&](int axis) { return largest[axis].second; });

  SunkReshape result{.stored = permuted(to, stored_axes), .order = inverse(stored_axes)};
  for (const int piece : in_memory) result.pieces.push_back(pieces[piece].extent);
  for (const int axis : stored_axes) {
    for (int piece = 0; piece < count; ++piece) {
      if (pieces[piece].to_axis == axis) result.shuffle.push_back(position[piece]);
    }
  }
  return result;
}

}  // namespace besra
