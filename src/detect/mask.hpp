#pragma once

#include <span>

#include "detect/detection_graph.hpp"

namespace besra {

/// The source pixels where the weighted sum of the prototypes, taken as zero outside `box` and
/// interpolated bilinearly, is positive. `box` is in input pixels.
Mask make_mask(const Prototypes& prototypes, const float* output, std::span<const float> weights,
               const Outline& box, const Placement& placement);

}  // namespace besra
