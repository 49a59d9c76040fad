#pragma once

#include "backends/cuda/chain/tiles/plan.hpp"
#include "backends/cuda/conv/launchers/family.hpp"

namespace besra::cuda::chain::tiles {

/// False if the weights, or the maps of a small tile, are too large to be worth a search.
bool may_fit(const Form& form, const DeviceInfo& device);

/// The best guesses, best first.
std::vector<conv::Candidate> list_candidates(const Form& form, const DeviceInfo& device);

}  // namespace besra::cuda::chain::tiles
