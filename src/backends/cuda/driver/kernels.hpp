#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "backends/cuda/driver/device.hpp"

namespace besra::cuda {

/// The kernels that are loaded on the current device. Any number of threads may use it.
class Kernels {
 public:
  /// Compiles, in parallel, and loads those that are not loaded yet.
  void prepare(std::span<const KernelSource> sources);
  void prepare(std::span<const Launch> launches);

  /// The launch's kernel, prepared if need be, and allowed the shared memory that it asks for.
  CUfunction function(const Launch& launch);
  void launch(const Launch& launch, const Stream& stream);

 private:
  struct Loaded {
    CUfunction function = nullptr;
    int shared_bytes = 0;
    std::shared_ptr<void> module;
  };

  std::mutex mutex_;
  std::map<KernelSource, Loaded> loaded_;
};

/// Launches and the order among them, as one CUDA graph. `kernels` must outlive it.
class LaunchGraph {
 public:
  /// `after[i]` lists the earlier launches that launch i waits for.
  LaunchGraph(Kernels& kernels, std::span<const Launch> launches,
              std::span<const std::vector<int>> after);
  /// Each launch waits for the one before it.
  LaunchGraph(Kernels& kernels, std::span<const Launch> launches);

  /// Gives one launch other arguments from the next run on. Runs that are queued keep theirs.
  void set_arguments(int index, const Arguments& arguments);
  void run(const Stream& stream) const;

 private:
  void add_node(Kernels& kernels, const Launch& launch);

  CUgraph graph_ = nullptr;
  CUgraphExec executable_ = nullptr;
  std::vector<CUgraphNode> nodes_;
  std::vector<CUDA_KERNEL_NODE_PARAMS> parameters_;
  std::shared_ptr<void> graph_owner_;
  std::shared_ptr<void> executable_owner_;
};

}  // namespace besra::cuda
