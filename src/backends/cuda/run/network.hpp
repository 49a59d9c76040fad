#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "backends/cuda/plan/chains.hpp"
#include "backends/cuda/run/alarms.hpp"
#include "backends/cuda/run/retuning.hpp"

namespace besra::cuda {

enum class Tuning {
  kMeasure,  ///< Times the convolutions that the cache does not know.
  kGuess,
  kInBackground,  ///< Guesses now, and measures later: see switch_to_tuned().
};

/// A plan on the current device, with its kernels chosen, its weights uploaded and its arena.
class LoadedNetwork {
 public:
  /// Memory of the caller's that takes the place of some inputs and outputs.
  using Bindings = std::map<ValueId, Address>;

  /// With a `twin` of the same plan, it runs the kernels that that one runs now.
  LoadedNetwork(Gpu& gpu, NetworkPlan plan, Tuning tuning, const Stream& stream,
                const LoadedNetwork* twin = nullptr);

  const NetworkPlan& plan() const { return plan_; }
  const Graph& graph() const { return plan_.graph; }
  /// Of a value in the arena, for one image.
  Address address(ValueId id, int64_t image = 0) const;
  /// Adds a run of the network after all that `order` has.
  void add_to(LaunchOrder& order, const Bindings& bindings = {}) const;
  /// Which steps each launch runs.
  const LaunchPlan& launch_plan() const { return launch_plan_; }
  std::vector<Launch> launches(const Bindings& bindings = {}) const;
  /// Takes the kernels that tuning in the background has chosen, if it has just ended. Returns
  /// whether the launches have changed. `stream` must wait for all the earlier runs.
  bool switch_to_tuned(const Stream& stream);
  /// For whatever follows the last step to report.
  Alarms& alarms() { return alarms_; }
  const Alarms& alarms() const { return alarms_; }
  bool may_overflow() const { return !plan_.halves.empty(); }
  /// One image's part of an f32 output in the arena. It waits for `stream`.
  Tensor download(int output, int64_t image, const Stream& stream) const;
  /// What a launch runs, for people.
  std::string describe(int launch) const;

 private:
  /// What a step needs besides the arena.
  struct Resources {
    int layer = -1;  ///< An index into `layers_`.
    std::map<ValueId, std::shared_ptr<const DeviceMemory>> constants;
    std::shared_ptr<const DeviceMemory> mlp_weights;
    std::shared_ptr<CustomOperator> custom;
  };
  class StepBinder;
  friend class NetworkRace;

  Tactics tactics() const;
  /// Uploads the weights for the tactics, and arranges their launches.
  void take(const Tactics& tactics, Gpu& gpu, const Stream& stream);
  /// An arena for the present launches, or one that serves whichever chains are taken.
  void allocate(bool for_any_chains, const Stream& stream);
  void list_tuned_layers();
  void arrange_launches();
  const LoadedLayer& layer_of(const PlannedLaunch& launch) const;
  void load_resources(Gpu& gpu, int step, const Stream& stream);

  NetworkPlan plan_;
  std::vector<Resources> resources_;
  std::vector<PlannedChain> chains_;
  std::vector<LoadedLayer> layers_;  ///< The chains come last.
  LaunchPlan launch_plan_;
  MemoryPlan memory_;
  std::optional<Retuning> retuning_;
  DeviceMemory arena_;
  Alarms alarms_;
};

/// Lets the model learn from a run of `survey`, which is plan_survey() of `surveyed`.
void learn_from(Gpu& gpu, const LoadedNetwork& survey, const NetworkPlan& surveyed,
                const Stream& stream);

}  // namespace besra::cuda
