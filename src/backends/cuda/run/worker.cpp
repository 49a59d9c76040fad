#include "backends/cuda/run/worker.hpp"

#include <unistd.h>

#include <cstdlib>
#include <set>
#include <utility>

namespace besra::cuda {
namespace {

/// A program that makes one call and ends should not have to wait for a job to stop.
constexpr std::chrono::seconds kFirstPause{1};

struct StartedWorkers {
  std::mutex mutex;
  std::set<Worker*> all;
  pid_t process = ::getpid();  ///< A forked child has none of their threads.
};

/// Never destroyed, since a detector in a static object may outlast it.
StartedWorkers& started_workers() {
  static auto* const workers = new StartedWorkers;
  return *workers;
}

}  // namespace

Worker::~Worker() {
  StartedWorkers& started = started_workers();
  {
    const std::lock_guard lock(started.mutex);
    started.all.erase(this);
  }
  stop();
}

void Worker::add(Job job) {
  StartedWorkers& started = started_workers();
  const std::scoped_lock lock(started.mutex, mutex_);
  if (stop_.stop_requested()) return;
  jobs_.push_back(std::move(job));
  changed_.notify_one();
  if (thread_.joinable()) return;
  static std::once_flag registered;
  std::call_once(registered, stop_all_at_exit);
  thread_ = std::thread([this] { work(); });
  started.all.insert(this);
}

void Worker::stop_all_at_exit() {
  std::atexit([] {
    StartedWorkers& started = started_workers();
    if (started.process != ::getpid()) return;
    const std::lock_guard lock(started.mutex);
    for (Worker* worker : started.all) worker->stop();
  });
}

void Worker::stop() {
  stop_.request_stop();
  if (thread_.joinable()) thread_.join();
}

void Worker::work() {
  const std::stop_token stop = stop_.get_token();
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, stop, kFirstPause, [] { return false; });
  while (changed_.wait(lock, stop, [this] { return !jobs_.empty(); }) && !stop.stop_requested()) {
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    std::exchange(job, {})(stop);
    lock.lock();
  }
}

}  // namespace besra::cuda
