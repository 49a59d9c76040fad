#pragma once

#include "backends/cuda/chain/chain.hpp"
#include "backends/cuda/conv/tuning/trial.hpp"

namespace besra::cuda::chain {

/// A tactic with seeded weights, ready to be timed and held against the plain kernels.
class Trial {
 public:
  /// The workspace that a trial takes, about.
  static std::size_t bytes_for(const ChainProblem& problem);

  Trial(ChainProblem problem, ConvTactic tactic);
  /// The microseconds that one launch takes in a row of them; none if its result is wrong.
  std::optional<double> run(conv::TrialBench& bench) const;

 private:
  ChainProblem problem_;
  ConvTactic tactic_;
  std::vector<std::byte> weights_;
  std::vector<std::vector<std::byte>> plain_weights_;  ///< By layer.
};

}  // namespace besra::cuda::chain
