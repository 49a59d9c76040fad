#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "backends/cuda/driver/device.hpp"

namespace besra::cuda {

/// The kernels that are loaded on the current device. Any number of threads may use it.
///
/// A kernel stays while a LaunchGraph has it. Of the others, the least recently used are unloaded
/// when there are more than `spare`, and are loaded again if they are asked for.
class Kernels {
 public:
  Kernels() = default;
  explicit Kernels(std::size_t spare) : spare_(spare) {}

  /// Compiles, in parallel, and loads those that are not loaded yet.
  void prepare(std::span<const KernelSource> sources);
  void prepare(std::span<const Launch> launches);

  /// The launch's kernel, prepared if need be, and allowed the shared memory that it asks for. It
  /// stays loaded while the result lasts.
  std::shared_ptr<CUfunc_st> function(const Launch& launch);
  /// Whether the device takes the launch. A part of a GPU may have no room for its clusters.
  bool accepts(const Launch& launch);
  void launch(const Launch& launch, const Stream& stream);
  std::size_t loaded_count();

 private:
  struct Loaded {
    std::shared_ptr<CUfunc_st> function;  ///< Owns its module.
    int shared_bytes = 0;
    std::uint64_t last_use = 0;
  };

  /// Prepares the kernels, which stay loaded while the result lasts.
  std::vector<std::shared_ptr<CUfunc_st>> hold(std::span<const KernelSource> sources);
  void unload_surplus();

  std::size_t spare_ = 512;
  std::mutex mutex_;
  std::map<KernelSource, Loaded> loaded_;
  std::uint64_t uses_ = 0;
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

/// Launches and the order among them, as one CUDA graph.
class LaunchGraph {
 public:
  /// `after[i]` lists the earlier launches that launch i waits for.
  LaunchGraph(Kernels& kernels, std::span<const Launch> launches,
              std::span<const std::vector<int>> after);
  /// Each launch waits for the one before it.
  LaunchGraph(Kernels& kernels, std::span<const Launch> launches);

  void run(const Stream& stream) const;

 private:
  /// With the nodes' own priorities, if `priority` is below 0, which is the lowest.
  CUgraphExec executable(int priority) const;

  std::vector<std::shared_ptr<CUfunc_st>> functions_;
  CUgraph graph_ = nullptr;
  std::shared_ptr<void> owner_;
  std::vector<std::pair<CUgraphNode, bool>> slack_;  ///< Of each node, or empty if all are alike.
  mutable std::map<int, std::shared_ptr<CUgraphExec_st>> executables_;
};

}  // namespace besra::cuda
