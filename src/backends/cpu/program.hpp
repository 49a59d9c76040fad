#pragma once

#include <memory>

#include "backends/cpu/machine.hpp"
#include "backends/cpu/memory.hpp"
#include "core/thread_pool.hpp"
#include "plan/backend.hpp"

namespace besra::cpu {

/// `machine` and `pool` must outlive the program.
std::unique_ptr<Program> compile(const Graph& graph, const Machine& machine, ThreadPool& pool,
                                 WeightCache& weights);

}  // namespace besra::cpu
