#pragma once

#include "detect/detection_graph.hpp"

namespace besra::heads {

/// Adds the level of one raw YOLO output. `level` has its grid, strides and class count, and
/// `fields` is where x, y, width, height, objectness and the classes lie.
void add_anchor_level(Decoding& decoding, const AnchorGrid& head, const Field& fields, Level level);

}  // namespace besra::heads
