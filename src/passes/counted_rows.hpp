#pragma once

#include <vector>

#include "graph/graph.hpp"

namespace besra {

/// Says that a value, taken in row-major order, is `capacity` equal parts, of which only the first
/// `count` mean anything. The parts are the rows of an op::Counted, however they were reshaped.
struct CountedRows {
  ValueId count = kNoValue;  ///< An i64 scalar, which may lie outside [0, capacity].
  int64_t capacity = 0;

  explicit operator bool() const { return count != kNoValue; }
  bool operator==(const CountedRows&) const = default;
};

/// By node: the rows that it must compute, if it works row by row on what an op::Counted gave, or
/// is a RoiAlign that only one reads. The count is computed before the node. A back end that skips
/// the other rows must keep the count in memory until the node has run.
std::vector<CountedRows> find_counted_rows(const Graph& graph);

}  // namespace besra
