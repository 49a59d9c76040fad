#pragma once

#include <functional>

#include "backends/cuda/tuning/search.hpp"
#include "backends/cuda/tuning/tuner.hpp"

namespace besra::cuda {

/// A problem's place in a network.
struct ProblemUse {
  ProblemSearch* search = nullptr;
  std::vector<int> steps;  ///< One, unless it is a chain.
};

/// The microseconds that a chain is taken to need, or infinity.
using ChainTime = std::function<double(const ProblemSearch&)>;

/// Of the tactic that it has. One that was not measured must promise a clear gain.
double settled_time(const ProblemSearch& chain);

/// For each use, the microseconds that it stands for if it is among the launches of the fastest
/// network, and else 0. That is a layer's own time, and what a chain saves.
std::vector<double> choose_chains(std::span<const ProblemUse> uses,
                                  const ChainTime& time_of = settled_time);

/// Of the uses that choose_chains() gives a time.
Tactics tactics_of(std::span<const ProblemUse> uses);

/// Disjoint sets, by their numbers, whose weights have the greatest sum. It is quick for sets that
/// are short paths in a network.
std::vector<int> pack_sets(std::span<const std::vector<int>> sets, std::span<const double> weights);

}  // namespace besra::cuda
