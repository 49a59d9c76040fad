#pragma once

// A model of the error that rounding adds to a layer's sums. It needs no run of the network.

#include "quantize/ranges.hpp"
#include "quantize/table.hpp"
#include "quantize/targets.hpp"

namespace besra::quantize {

/// The variance that rounding the layer's input and weights adds to its sums, over their own.
double relative_noise(const Target& layer, const Table& table, const Measured& measured);

/// After RangeFinder::find_peaks(), sets the full ranges of the values that linear layers read.
/// Layer norms leave a few channels far larger than the rest. A scale for each channel spares the
/// input, but those scales go into the weights, which then round worse. As in SmoothQuant, a
/// channel's range follows sqrt(input / weights). How far it does is chosen for the least noise.
void smooth_linear_inputs(const Targets& targets, Measured& measured);

}  // namespace besra::quantize
