#pragma once

// A trial repeats one kernel by itself. In a short network, a kernel's time also depends on those
// around it: whether its blocks fit beside theirs, where they land, and what is still in the
// caches. So the closest choices are made again by timing the whole network.

#include "backends/cuda/tuning/chain_choice.hpp"
#include "backends/cuda/tuning/tuner.hpp"
#include "core/stopwatch.hpp"

namespace besra::cuda {

/// Whether the network, as far as its layers' times tell, is short enough for that to pay.
bool is_worth_polishing(std::span<const ProblemUse> uses);

/// Tries other tactics that the `open` searches have checked, one at a time, and keeps each that
/// makes the network faster. It ends before `clock` reaches the options' seconds.
void polish(std::span<ProblemSearch* const> open, std::span<const ProblemUse> uses,
            const TuningOptions& options, const Stopwatch& clock);

}  // namespace besra::cuda
