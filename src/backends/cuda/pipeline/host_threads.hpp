#pragma once

#include <functional>
#include <mutex>
#include <optional>

#include "besra/options.hpp"
#include "core/thread_pool.hpp"

namespace besra::cuda {

/// The threads that do the host's share of a call, for a detector and all its clones. They start
/// when first needed, and sleep between calls. Any number of threads may use it.
class HostThreads {
 public:
  explicit HostThreads(const Options& options);

  /// Calls task(index) for each index below `count`, starting them in order. The caller works too,
  /// alone while another has the threads, and calls `between` after each task that it has done.
  /// The first exception comes out once the tasks that have started have ended.
  void for_each(std::int64_t count, const std::function<void(std::int64_t)>& task,
                const std::function<void()>& between = {});

 private:
  int threads_;
  std::chrono::microseconds spin_time_;
  std::mutex mutex_;  ///< For the pool.
  std::optional<ThreadPool> pool_;
};

}  // namespace besra::cuda
