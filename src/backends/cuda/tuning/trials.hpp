#pragma once

#include "backends/cuda/tuning/chain_choice.hpp"
#include "backends/cuda/tuning/tuner.hpp"

namespace besra::cuda {

/// Gives each of the `open` searches its guess, and then as many trials as pay and as there is time
/// for. `uses` is the whole network. What is found goes to the cache on disk.
void run_trials(std::span<ProblemSearch* const> open, std::span<const ProblemUse> uses,
                const TuningOptions& options);

}  // namespace besra::cuda
