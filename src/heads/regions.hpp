#pragma once

// Follows whole blocks of elements back through a graph, to show that it treats all of them alike.

#include <array>

#include "heads/trace.hpp"

namespace besra::heads {

/// Elements of a value that lie evenly along three axes: rows of cells, columns and channels.
struct Region {
  Element first;
  std::array<int64_t, 3> extents{1, 1, 1};
  std::array<int64_t, 3> strides{};
  auto operator<=>(const Region&) const = default;
};

/// The operators that a lift may drop, besides those that only move elements.
bool is_smooth(const Graph& graph, const Node& node);

class RegionWalk {
 public:
  RegionWalk(const Tracer& tracer, std::vector<ValueId> cut)
      : tracer_(tracer), graph_(tracer.graph()), cut_(std::move(cut)) {}

  /// Whether all of the region's elements are one smooth function of regions of the cut, and of
  /// constants that change evenly along each axis.
  bool is_even(const Region& region);
  /// Whether a walk has passed through rounding for storage.
  bool met_rounding() const { return met_rounding_; }

 private:
  bool follow(const Node& node, const Region& region);
  bool follow_copy(const Node& node, const Region& region);

  const Tracer& tracer_;
  const Graph& graph_;
  std::vector<ValueId> cut_;
  std::map<Region, bool> known_;
  int depth_ = 0;
  bool met_rounding_ = false;
};

}  // namespace besra::heads
