#pragma once

// The tuner's choices, in the cache on disk and in engine files.

#include <mutex>
#include <optional>

#include "backends/cuda/tuning/problem.hpp"
#include "plan/backend.hpp"

namespace besra::cuda::conv {

struct Choice {
  ConvTactic tactic;
  float microseconds = 0;
  float tuning_seconds = 0;  ///< The limit that it was found within.
  bool operator==(const Choice&) const = default;
};

/// None if there is no sound entry for this kind of device and this build's kernels.
std::optional<Choice> load_choice(const TunedProblem& problem, const DeviceInfo& device);
void save_choice(const TunedProblem& problem, const DeviceInfo& device, const Choice& choice);

/// The choices that came with a model or were made for it. Any number of threads may use it.
class ModelChoices {
 public:
  /// Takes those that are for this kind of device and this build's kernels.
  void adopt(const Caches& caches, const DeviceInfo& device);
  Caches to_caches(const DeviceInfo& device) const;

  /// Only ever one of the problem's candidates, whatever a file said.
  std::optional<Choice> find(const TunedProblem& problem, const DeviceInfo& device);
  void keep(const TunedProblem& problem, const Choice& choice);

 private:
  struct Entry {
    Choice choice;
    bool is_trusted = false;
  };

  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;  ///< By the problem's fingerprint.
};

}  // namespace besra::cuda::conv
