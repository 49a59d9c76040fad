#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "manager/task.hpp"

namespace besra::manager {

/// Hands each ended task's event to whoever waits or listens for it. Listeners run on its own
/// thread with no lock held.
class Mailbox {
 public:
  explicit Mailbox(Listener listener);
  ~Mailbox() { close(); }
  /// Returns when all is delivered.
  void close();

  void post(Task task);
  std::size_t undelivered() const;

 private:
  void deliver();

  Listener listener_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> ended_;
  bool closing_ = false;
  std::jthread thread_;
};

}  // namespace besra::manager
