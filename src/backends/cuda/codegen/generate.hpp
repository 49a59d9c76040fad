#pragma once

#include <vector>

#include "backends/cuda/codegen/writer.hpp"

namespace besra::cuda {

struct TaskContext {
  const Graph& graph;
  const Storage& storage;
  const Layout& layout;
  const Task& task;
  int64_t images = 1;  ///< Of the batch. It may change how work is shared out, but no result.

  const Node& node() const { return *task.node; }
  KernelWriter writer() const { return {graph, layout, images}; }
};

/// The launches that do a task, in order. Convolutions and attention are not generated here.
std::vector<GeneratedKernel> generate(const TaskContext& context);

// elements.cpp
std::vector<GeneratedKernel> generate_elements(const TaskContext& context);
std::vector<GeneratedKernel> generate_scatter(const TaskContext& context);
// pool_chain.cpp
GeneratedKernel generate_pool_chain(const TaskContext& context);
// deformable.cpp
GeneratedKernel generate_deformable_attention(const TaskContext& context);
// lines.cpp
GeneratedKernel generate_lines(const TaskContext& context);
std::vector<GeneratedKernel> generate_top_k(const TaskContext& context);
// selection.cpp
std::vector<GeneratedKernel> generate_compact(const TaskContext& context);
std::vector<GeneratedKernel> generate_nms(const TaskContext& context);
// matrices.cpp
GeneratedKernel generate_matmul(const TaskContext& context);

}  // namespace besra::cuda
