#pragma once

#include <span>

#include "detect/detection_graph.hpp"

namespace besra {

/// The source pixels where the weighted sum of the prototypes, interpolated bilinearly, is
/// positive. `detected` is the object's box, which lies within the source.
Mask make_mask(const Prototypes& prototypes, const float* output, std::span<const float> weights,
               const Outline& detected, const Placement& placement);

}  // namespace besra
