#pragma once

// Guesses at the time of the `tiles` kernel, on the scale of conv/tuning/costs.hpp.

#include "backends/cuda/chain/tiles/plan.hpp"

namespace besra::cuda::chain::tiles {

/// The cycles that one tile asks of each unit of a multiprocessor.
struct Load {
  double shared = 0, tensor = 0, issue = 0, special = 0, transfer = 0;
  double alone = 0;  ///< What a block takes with nothing to hide its waits.

  void operator+=(const Load& other);
  /// For each tile, while so many blocks share the multiprocessor.
  double cycles(double blocks) const;
};

/// What does not depend on a layer's mapping.
struct LayerSize {
  LayerSize(const Form& form, const Tiling& tiling, int index, const DeviceInfo& device);

  const LayerForm& layer;
  int height, width, filters;
  int columns;  ///< window_columns() without split-K.
  int warps;
  int copies;  ///< Of its output in shared memory: none, one, or one for each rank.
  bool is_persistent, has_wgmma;
  double multiplication;  ///< The cycles of one mma.sync in a quarter of a multiprocessor.
};

Load estimate_load(const LayerSize& size, const Mapping& mapping);
/// Those that keep weights for the whole kernel, and those that the layer needs while it runs.
int held_registers(const LayerSize& size, const Mapping& mapping);
int working_registers(const LayerSize& size, const Mapping& mapping);

/// How many blocks the busiest multiprocessor runs, at once or in turn.
double blocks_on_busiest(const Form& form, const Tiling& tiling, const DeviceInfo& device);
/// For a first choice among tiles, from their sizes and ranks alone.
double rough_cycles(const Form& form, const Tiling& tiling, const DeviceInfo& device);
double estimate_cycles(const Form& form, const Tactic& tactic, const Plan& plan,
                       const DeviceInfo& device);

}  // namespace besra::cuda::chain::tiles
