#pragma once

#include <span>

#include "detect/detection_graph.hpp"

namespace besra {

/// The source pixels in `box` where the weighted sum of the prototypes, interpolated bilinearly, is
/// positive. `box` lies within the source.
Mask make_mask(const Prototypes& prototypes, const float* output, std::span<const float> weights,
               const Outline& box, const Placement& placement);

}  // namespace besra
