#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <shared_mutex>
#include <vector>

#include "backends/cuda/driver/device.hpp"

namespace besra::cuda {

/// Keeps the timed part of a background trial and a model's live runs apart on the GPU. The trial
/// then measures its kernel alone, however busy the model is, and a run is delayed by one short
/// trial at most. Only the GPU waits. Any number of threads may use it.
class TrialGate {
 public:
  /// Trials wait for the last record of this event, for as long as it exists.
  void watch(const std::shared_ptr<const Event>& last_run);
  /// `enqueue` puts a live run on `stream`, and then records a watched event.
  void run_live(const Stream& stream, const std::function<void()>& enqueue);
  /// `enqueue` puts the timed work on `stream`. It returns when that has ended.
  void run_trial(const Stream& stream, const std::function<void()>& enqueue);

 private:
  std::shared_mutex mutex_;
  std::vector<std::weak_ptr<const Event>> last_runs_;
  std::optional<Event> trial_end_;
};

}  // namespace besra::cuda
