#pragma once

#include "core/thread_pool.hpp"
#include "plan/backend.hpp"

namespace besra {

/// Pre-processes an image into tensors that have the types of the graph's inputs.
void fill_inputs(const DetectionGraph& graph, const PlacedImage& image, std::span<Tensor> inputs,
                 ThreadPool& pool);

/// Writes at least as much of the outputs as decode() reads under the selection.
using RunNetwork = std::function<void(std::span<const Tensor> inputs,
                                      std::span<const Tensor> outputs, const Selection&)>;

/// A pipeline that pre-processes and decodes on the host. `graph` must outlive it.
std::unique_ptr<Pipeline> make_host_pipeline(const DetectionGraph& graph, RunNetwork run,
                                             ThreadPool& pool);
/// The same around `program`, which is the compiled `graph.graph`.
std::unique_ptr<Pipeline> make_host_pipeline(const DetectionGraph& graph,
                                             std::unique_ptr<Program> program, ThreadPool& pool);

}  // namespace besra
