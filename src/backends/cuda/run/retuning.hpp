#pragma once

#include <memory>
#include <vector>

#include "backends/cuda/run/gpu.hpp"
#include "backends/cuda/tuning/tuner.hpp"

namespace besra::cuda {

/// A convolution, an attention or a chain of a plan, and how it is run.
struct LoadedLayer : TunedSteps {
  std::vector<LayerConstants> constants;  ///< By step. Attention has only a bias, if it is packed.
  std::optional<ConvTactic> tactic;       ///< None if it is not run: see tune_layers().
  std::shared_ptr<const DeviceMemory> packed_weights;

  /// Packs the weights for the tactic and uploads them, unless another plan has.
  void upload(Gpu& gpu, const Stream& stream);
};

/// Empty if background tuning was stopped.
Tactics choose_tactics(Gpu& gpu, std::span<const LoadedLayer> layers, const TuningOptions& options);

/// Tunes a plan's layers on the model's worker, while the plan runs on its guesses. The
/// worker also loads the chosen kernels and uploads their weights, so that little is left for a
/// call to do.
class Retuning {
 public:
  Retuning(Gpu& gpu, std::vector<LoadedLayer> layers, const TuningOptions& options);
  Retuning(const Retuning&) = delete;
  Retuning& operator=(const Retuning&) = delete;
  /// Stops the tuning, and does not wait for that.
  ~Retuning();

  bool has_ended() const;
  /// Once it has ended: logs the tuner's messages, and swaps the tuned layers into `layers`.
  /// The old weights are freed after the work that is on `stream` now. Returns whether any changed.
  bool finish(std::vector<LoadedLayer>& layers, const Stream& stream);

 private:
  struct State;

  Gpu& gpu_;
  std::shared_ptr<State> state_;  ///< Shared with the worker.
};

}  // namespace besra::cuda
