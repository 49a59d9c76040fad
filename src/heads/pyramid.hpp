#pragma once

// Outputs that are feature maps with nothing decoded, however an exporter has cut and joined them.

#include "heads/family.hpp"
#include "heads/table.hpp"

namespace besra::heads {

/// Some channels of one feature map.
struct Map {
  Table table;
  Grid grid;
  bool is_linear = false;  ///< It is a convolution's result, with no activation or decoding.

  int channels() const { return static_cast<int>(table.columns); }
  Field field() const { return table.field(grid); }
};

/// The maps of one size, in the order of the outputs.
struct Tier {
  float stride = 0;
  std::vector<Map> scores;  ///< Those that lie between 0 and 1.
  std::vector<Map> others;

  bool is_linear() const { return std::ranges::all_of(others, &Map::is_linear); }
  const Grid& grid() const { return (scores.empty() ? others : scores).front().grid; }
  /// A level with the tier's size and stride, whose class scores are `classes`.
  Level level(const Map& classes) const;
  /// A point `offset` cells into the first cell, from which lengths are measured in strides.
  Prior point(float offset) const;
};

/// The finest tier first, each half the size of the one before and with the same kinds of map.
/// Empty unless all of the outputs are such maps, and no score is a softmax. Also empty if the file
/// states that it has one of Ultralytics' heads.
std::vector<Tier> find_pyramid(const LoweredModel& lowered, const Tracer& tracer);

}  // namespace besra::heads
