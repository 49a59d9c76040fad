#pragma once

#include "backends/cuda/chain/chain.hpp"
#include "backends/cuda/plan/network_plan.hpp"

namespace besra::cuda {

/// Steps of a plan that could run as one launch, in the place of the first. All that they need from
/// other steps comes before that one.
struct PlannedChain {
  ChainProblem problem;
  std::vector<int> steps;  ///< By layer.
};

/// All that the device has a kernel for. They overlap.
std::vector<PlannedChain> list_chains(const NetworkPlan& plan, const DeviceInfo& device);

/// One launch: a step, or a chain.
struct PlannedLaunch {
  std::vector<int> steps;
  int chain = -1;
  ConvOrder order = ConvOrder::kForwards;
  bool has_slack = false;  ///< As for a Launch.
};

struct LaunchPlan {
  std::vector<PlannedLaunch> launches;
  std::vector<std::vector<int>> after;  ///< The launches that each waits for.
};

/// The plan's steps, with the chains numbered in `taken`, which share none, in place of theirs.
LaunchPlan plan_launches(const NetworkPlan& plan, std::span<const PlannedChain> chains,
                         std::span<const int> taken);

/// Memory for just those launches. Maps that stay within a chain get none.
MemoryPlan plan_arena(const NetworkPlan& plan, std::span<const PlannedChain> chains,
                      const LaunchPlan& launches);
/// Memory that serves whichever chains are taken.
MemoryPlan plan_arena(const NetworkPlan& plan, std::span<const PlannedChain> chains);

}  // namespace besra::cuda
