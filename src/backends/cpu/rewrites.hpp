#pragma once

#include "backends/cpu/machine.hpp"
#include "graph/graph.hpp"

namespace besra::cpu {

/// The same graph in the forms that the CPU's kernels need or run faster. Afterwards a Reduce of
/// floats has neighbouring axes only.
Graph rewrite_for_cpu(const Graph& graph, const Machine& machine);

}  // namespace besra::cpu
