#pragma once

#include "backends/cuda/run/gpu.hpp"
#include "plan/backend.hpp"

namespace besra::cuda {

/// The graph, widened to `parts` runs at once.
std::unique_ptr<Program> make_program(Gpu& gpu, const RunQueue& queue, const Graph& graph,
                                      int64_t parts);

}  // namespace besra::cuda
