#pragma once

// The masks and heat maps that a second stage gives for each box.

#include "heads/family.hpp"

namespace besra::heads {

/// Whether the outputs are made from boxes that were cut out of feature maps.
bool has_second_stage(const Subject& subject);

/// Takes such maps out of the subject's outputs, into Subject::roi_output. A loop that pastes them
/// into the picture, or finds their peaks, is dropped if Besra is proved to give the same.
void take_roi_maps(Subject& subject);

}  // namespace besra::heads
