#pragma once

#include "quantize/targets.hpp"

namespace besra::quantize {

/// Finds the convolutions' results that no layer multiplies, and that are only summed: a projection
/// shortcut, and the map before a global mean. These are wide, so they are stored in 8 bits too.
/// Adds them to `targets.stored`, and sets Target::summed_result.
void add_summed_maps(const Network& network, const Graph& graph, Targets& targets);

}  // namespace besra::quantize
