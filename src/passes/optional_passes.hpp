#pragma once

#include <functional>

#include "graph/graph.hpp"

// Passes that optimize() leaves to the back ends, which know whether their kernels gain by them.
namespace besra {

/// Whether a back end runs a convolution with weights of that shape well.
using ConvFilter = std::function<bool(const op::Conv&, const Shape& weights)>;

/// For a 1x1 convolution, conv(concat(upsample(a), b)) is upsample(conv(a)) + conv(b), which takes
/// a's share of the work at the lower resolution. Every feature pyramid has the pattern. Both new
/// convolutions must pass `runs_well`.
Graph convolve_before_upsampling(const Graph& graph, const ConvFilter& runs_well);

/// Zeros around the result of a ReLU change no maximum, so they become the max pool's own padding.
Graph fold_pool_padding(const Graph& graph);

/// A spatial pyramid takes maxima of 5, 9 and 13 pixels. This makes each a maximum of 5 over the
/// one before.
Graph chain_max_pools(const Graph& graph);

}  // namespace besra
