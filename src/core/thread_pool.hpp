#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>

namespace besra {

/// The cores that this process may keep busy: its affinity mask, capped by its cgroup's quota.
int available_cores();

/// Workers that spin briefly between the loops of a run, and sleep between runs.
/// One thread at a time may use a pool.
class ThreadPool {
 public:
  /// Longer than the gap between two layers, and short enough to cost nothing between requests.
  static constexpr std::chrono::microseconds kSpinTime{500};

  /// `threads` counts the caller, who works too; 0 means available_cores().
  explicit ThreadPool(int threads, std::chrono::microseconds spin_time = kSpinTime);
  ~ThreadPool();

  int size() const;

  /// Calls task(index, worker) for each index below `count`, with worker below size(), and returns
  /// when all are done. A task must not throw.
  template <class Task>
  void parallel_for(std::int64_t count, const Task& task) {
    run(count, &task, [](const void* erased, std::int64_t index, int worker) {
      (*static_cast<const Task*>(erased))(index, worker);
    });
  }

 private:
  using Call = void (*)(const void* task, std::int64_t index, int worker);
  void run(std::int64_t count, const void* task, Call call);

  class Impl;
  std::unique_ptr<Impl> impl_;
};

/// Calls task(index) for each index below `count`, on threads of its own. For long tasks, which may
/// throw: the first one's exception comes out once all have ended.
void run_side_by_side(std::int64_t count, const std::function<void(std::int64_t)>& task);

}  // namespace besra
