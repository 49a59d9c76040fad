#pragma once

// The masks and heat maps that a second stage gives for each box.

#include "heads/family.hpp"
#include "heads/table.hpp"

namespace besra::heads {

/// Whether the outputs are made from boxes that were cut out of feature maps.
bool has_second_stage(const LoweredModel& lowered);

/// Whether the columns are x1, y1, x2 and y2 in the input's pixels, by what the graph last does to
/// them: it clips each to the picture. Boxes that are refined from proposals follow no cells, so
/// nothing else shows their form.
bool are_clipped_corners(const LoweredModel& lowered, const Table& boxes);

/// Takes the maps of each box out of the model's outputs, into LoweredModel::roi_output. A loop
/// that pastes them into the picture, or finds their peaks, is dropped if Besra is proved to give
/// the same.
void take_roi_maps(LoweredModel& lowered);

}  // namespace besra::heads
