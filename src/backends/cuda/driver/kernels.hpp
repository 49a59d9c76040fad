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
  /// Whether the device takes the launch. A part of a GPU may have no room for its clusters.
  bool accepts(const Launch& launch);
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

/// The most blocks that a cluster of the smallest kernel can have on the current device.
int ask_largest_cluster();

/// Launches, with the earlier ones that each waits for.
struct LaunchOrder {
  /// Adds steps that wait for each other as `among` says, and else for all that are here already.
  void add(std::vector<Launch> steps, std::span<const std::vector<int>> among);
  /// Each waits for all before it.
  void add_in_turn(std::vector<Launch> steps);

  std::vector<Launch> launches;
  std::vector<std::vector<int>> after;
  std::vector<int> ends;  ///< The launches that nothing waits for yet.
};

/// Launches and the order among them, as one CUDA graph. `kernels` must outlive it.
class LaunchGraph {
 public:
  /// `after[i]` lists the earlier launches that launch i waits for.
  LaunchGraph(Kernels& kernels, std::span<const Launch> launches,
              std::span<const std::vector<int>> after);
  /// Each launch waits for the one before it.
  LaunchGraph(Kernels& kernels, std::span<const Launch> launches);

  void run(const Stream& stream) const;

 private:
  CUgraphExec executable_ = nullptr;
  std::shared_ptr<void> owner_;
};

}  // namespace besra::cuda
