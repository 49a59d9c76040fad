#pragma once

// A convolution whose result is only transposed or joined to others stores it where those moves
// would put it: as the planes of an NCHW output, as some rows of a longer list, or as the
// pixels of a transposed convolution's larger map.

#include "backends/cuda/plan/layout.hpp"

namespace besra::cuda {

/// Moves an activation of joined results, on its way to an output, into their convolutions, so that
/// only moves follow those. It does so where a batch of `images` makes that pay.
Graph activate_before_joining(const Graph& graph, int64_t images);

/// Gives such results their places, and takes the copies out of the tasks.
void store_results_directly(const Graph& graph, int64_t images, Fusion& fusion, Layout& layout);

}  // namespace besra::cuda
