#pragma once

// The checks of a caller's DeviceDetections that need no device. Both throw kInvalidArgument.

#include "detect/detection_graph.hpp"

namespace besra {

/// The arrays that go together must all be there.
void check_arrays_given(const DeviceDetections& results);
/// The model must give what the optional arrays ask for.
void check_arrays_fit(const DeviceDetections& results, const Decoding& decoding);

}  // namespace besra
