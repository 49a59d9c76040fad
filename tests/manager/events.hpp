#pragma once

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "besra/manager.hpp"

namespace besra::test {

/// Collects a manager's events.
class EventLog {
 public:
  Listener listener() {
    return [this](const Event& event) {
      const std::lock_guard lock(mutex_);
      events_.push_back(event);
      changed_.notify_all();
    };
  }

  Event await(TaskStamp stamp) {
    std::unique_lock lock(mutex_);
    const auto find = [&] { return std::ranges::find(events_, stamp, &Event::stamp); };
    changed_.wait(lock, [&] { return find() != events_.end(); });
    return *find();
  }

  std::vector<Event> all() {
    const std::lock_guard lock(mutex_);
    return events_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Event> events_;
};

}  // namespace besra::test
