#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>

#include "core/error.hpp"

namespace besra::serve {

/// Bounds the requests that are accepted and not yet answered.
class Admission {
  struct Leave {
    void operator()(Admission* admission) const {
      const std::lock_guard lock(admission->mutex_);
      if (--admission->inside_ == 0) admission->emptied_.notify_all();
    }
  };

 public:
  using Ticket = std::unique_ptr<Admission, Leave>;

  explicit Admission(int limit) : limit_(limit) {}

  /// Throws if there is no room, or after close().
  Ticket enter() {
    const std::lock_guard lock(mutex_);
    require(is_open_, ErrorCode::kCancelled, "the server is stopping");
    require(inside_ < limit_, ErrorCode::kQueueFull, "the server is busy with {} requests",
            inside_);
    ++inside_;
    return Ticket(this);
  }

  void close() {
    const std::lock_guard lock(mutex_);
    is_open_ = false;
  }

  void wait_until_empty() {
    std::unique_lock lock(mutex_);
    emptied_.wait(lock, [this] { return inside_ == 0; });
  }

  bool is_open() const {
    const std::lock_guard lock(mutex_);
    return is_open_;
  }

  int inside() const {
    const std::lock_guard lock(mutex_);
    return inside_;
  }

 private:
  mutable std::mutex mutex_;
  std::condition_variable emptied_;
  int limit_;
  int inside_ = 0;
  bool is_open_ = true;
};

}  // namespace besra::serve
