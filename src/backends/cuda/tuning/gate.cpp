#include "backends/cuda/tuning/gate.hpp"

#include <mutex>

namespace besra::cuda {

void TrialGate::watch(const std::shared_ptr<const Event>& last_run) {
  const std::lock_guard lock(mutex_);
  std::erase_if(last_runs_, [](const auto& event) { return event.expired(); });
  last_runs_.push_back(last_run);
}

void TrialGate::run_live(const Stream& stream, const std::function<void()>& enqueue) {
  const std::shared_lock lock(mutex_);
  if (trial_end_) trial_end_->hold_back(stream);
  enqueue();
}

void TrialGate::run_trial(const Stream& stream, const std::function<void()>& enqueue) {
  const Event end(Event::kUntimed);
  std::unique_lock lock(mutex_);
  for (const auto& watched : last_runs_) {
    if (const auto last_run = watched.lock()) last_run->hold_back(stream);
  }
  enqueue();
  end.record(stream);
  trial_end_ = end;
  lock.unlock();
  end.synchronize();
  lock.lock();
  trial_end_.reset();
}

}  // namespace besra::cuda
