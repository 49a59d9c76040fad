#pragma once

#include <span>
#include <stop_token>

#include "backends/cuda/driver/kernels.hpp"
#include "backends/cuda/tuning/choices.hpp"
#include "backends/cuda/tuning/gate.hpp"
#include "besra/log.hpp"

namespace besra::cuda {

/// For tuning while the model answers calls.
struct BackgroundTuning {
  std::stop_token stop;
  TrialGate& gate;
  LogCallback log;  ///< Takes the messages of the tuner's threads.
};

/// For each layer and chain. A chain that is not taken has none, nor have the layers of one that
/// is.
using Tactics = std::vector<std::optional<ConvTactic>>;

struct TuningOptions {
  /// The tuner's own buffers stay within this. A problem that needs more gets the best guess.
  std::size_t workspace_limit = std::size_t{2} << 30;
  /// After this long, only problems that have no checked tactic yet get more trials; 0 means no
  /// trials at all. Choices in the cache stand unless they were made with less time than this.
  double seconds = default_seconds();
  /// Makes no trials, and leaves the problems that want some out of `known`.
  bool only_guesses = false;
  /// With this it takes fewer threads for longer, and gives no tactics once it is stopped.
  const BackgroundTuning* background = nullptr;

  /// Races the whole network, if it can be run: see polish.hpp.
  std::function<bool(const Tactics& challenger, const Tactics& holder)> is_faster;

  bool is_stopped() const { return background != nullptr && background->stop.stop_requested(); }
  /// $BESRA_TUNING_SECONDS, or else 20.
  static double default_seconds();
};

/// A problem, and the steps of a network that it runs.
struct TunedSteps {
  TunedProblem problem;
  std::vector<int> steps{};
};

/// The fastest tactic for each problem on the current device. It times the likeliest candidates,
/// holds each against the plain kernel, and keeps its choices in the cache on disk. A problem that
/// is listed several times gets more of the time. What `known` holds stands, and it gains the rest.
/// Whatever the device refuses is chosen anew, wherever it came from; `kernels` keeps those asked.
Tactics tune_layers(std::span<const TunedSteps> layers, const TuningOptions& options,
                    conv::ModelChoices& known, Kernels& kernels);

}  // namespace besra::cuda
