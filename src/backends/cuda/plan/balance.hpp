#pragma once

#include "graph/graph.hpp"

namespace besra::cuda {

/// Where tiny or huge filters would give a map that FP16 cannot hold, and only convolutions read
/// it, moves a power of two from one side's weights to the other's. The results do not change.
Graph balance_gains(const Graph& graph);

}  // namespace besra::cuda
