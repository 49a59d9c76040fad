#pragma once

#include "backends/cuda/attention/attention.hpp"
#include "backends/cuda/conv/tuning/trial.hpp"

namespace besra::cuda::attention {

/// The most workspace that a trial takes.
std::size_t trial_bytes(const AttentionProblem& problem);

/// The microseconds that one launch takes on random operands; none if its result is wrong.
std::optional<double> run_trial(conv::TrialBench& bench, const AttentionProblem& problem,
                                const ConvTactic& tactic);

}  // namespace besra::cuda::attention
