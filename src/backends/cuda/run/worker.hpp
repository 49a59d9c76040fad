#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>

namespace besra::cuda {

/// A thread that does a model's background jobs one after another. It starts with the first job,
/// and is stopped when it is destroyed or the process exits. Any number of threads may use it.
class Worker {
 public:
  /// It must not throw, and must end soon after a stop is requested.
  using Job = std::function<void(const std::stop_token&)>;

  Worker() = default;
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  void add(Job job);
  /// Has exit() stop all workers before it destroys the static objects that exist by now. A job
  /// calls it once it has made a library create its own.
  static void stop_all_at_exit();

 private:
  void work();
  void stop();

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Job> jobs_;
  std::stop_source stop_;
  std::thread thread_;
};

}  // namespace besra::cuda
