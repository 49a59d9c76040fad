#pragma once

#include "core/thread_pool.hpp"
#include "plan/backend.hpp"

namespace besra {

/// A pipeline that pre-processes and decodes on the host, around `program`, which is the compiled
/// `graph.graph`.
std::unique_ptr<Pipeline> make_host_pipeline(const DetectionGraph& graph,
                                             std::unique_ptr<Program> program, ThreadPool& pool);

}  // namespace besra
