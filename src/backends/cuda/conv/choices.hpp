#pragma once

// The tuner's choices in the cache on disk.

#include <optional>

#include "backends/cuda/conv/conv.hpp"

namespace besra::cuda::conv {

struct Choice {
  ConvTactic tactic;
  float microseconds = 0;
  float tuning_seconds = 0;  ///< The limit that it was found within.
  bool operator==(const Choice&) const = default;
};

/// None if there is no sound entry for this kind of device and this build's kernels.
std::optional<Choice> load_choice(const ConvProblem& problem, const DeviceInfo& device);
void save_choice(const ConvProblem& problem, const DeviceInfo& device, const Choice& choice);

}  // namespace besra::cuda::conv
