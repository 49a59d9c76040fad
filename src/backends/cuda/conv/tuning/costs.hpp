#pragma once

// Guesses at the time of a kernel in a chain of launches. They decide which candidates the tuner
// tries first, and what runs when it has no time to try any.

#include "backends/cuda/conv/launchers/mma.hpp"
#include "backends/cuda/conv/launchers/wgmma.hpp"

namespace besra::cuda::conv {

double estimate_cycles(const Geometry& layer, const Mma& mma, const DeviceInfo& device);
double estimate_cycles(const Geometry& layer, const Wgmma& wgmma, const DeviceInfo& device);

}  // namespace besra::cuda::conv
