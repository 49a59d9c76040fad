#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

namespace besra::serve {

/// Lets a number of threads in at a time, in the order of their coming. It is used as a mutex is.
class Turnstile {
 public:
  explicit Turnstile(int places) : free_(places) {}

  void lock() {
    std::unique_lock lock(mutex_);
    if (free_ > 0) {
      --free_;
      return;
    }
    Waiter self;
    waiting_.push_back(&self);
    self.called.wait(lock, [&] { return self.has_place; });
  }

  void unlock() {
    const std::lock_guard lock(mutex_);
    if (waiting_.empty()) {
      ++free_;
      return;
    }
    waiting_.front()->has_place = true;
    waiting_.front()->called.notify_one();
    waiting_.pop_front();
  }

 private:
  struct Waiter {
    std::condition_variable called;
    bool has_place = false;
  };

  std::mutex mutex_;
  int free_;
  std::deque<Waiter*> waiting_;
};

}  // namespace besra::serve
