#pragma once

#include "backends/cuda/driver/device.hpp"
#include "backends/cuda/tuning/choices.hpp"
#include "backends/cuda/tuning/explorer.hpp"

namespace besra::cuda {

/// The search for one distinct problem's tactic.
struct ProblemSearch {
  const ConvTactic& tactic() const { return best ? best->tactic : guess.tactic; }
  Launch launch() const { return kernel_of(problem, tactic()); }
  /// Measured, or else estimated.
  double microseconds() const {
    return best ? best->microseconds
                : guess.cycles / conv::cycles_per_microsecond(Device::current().info());
  }

  TunedProblem problem;
  int uses = 0;
  std::optional<conv::Choice> best;
  conv::Candidate guess;                   ///< For want of a checked tactic.
  std::vector<conv::Choice> timed;         ///< All that passed their trials.
  std::optional<conv::Explorer> explorer;  ///< If it is to have trials.
  bool is_refused = false;                 ///< Some trial gave no time.
};

}  // namespace besra::cuda
