#include "backends/cuda/pipeline/host_threads.hpp"

#include <algorithm>
#include <atomic>

#include "core/device.hpp"

namespace besra::cuda {
namespace {

/// So many cores copy faster than the bus does.
constexpr int kMostHostThreads = 12;
/// It bridges the gap between two parts of a batch.
constexpr std::chrono::microseconds kHostSpinTime{300};

}  // namespace

HostThreads::HostThreads(const Options& options)
    : threads_(std::min(threads_for(options), kMostHostThreads)),
      spin_time_(options.performance == Performance::kLow ? std::chrono::microseconds{}
                                                          : kHostSpinTime) {}

void HostThreads::for_each(std::int64_t count, const std::function<void(std::int64_t)>& task,
                           const std::function<void()>& between) {
  std::atomic<std::int64_t> next = 0;
  std::atomic<bool> has_failed = false;
  std::exception_ptr error;
  const auto do_next = [&](std::int64_t /*turn*/, int worker) {
    if (has_failed) return;
    try {
      task(next++);
      if (worker == 0 && between) between();
    } catch (...) {
      if (!has_failed.exchange(true)) error = std::current_exception();
    }
  };
  while (next < count && !has_failed) {
    std::unique_lock lock(mutex_, std::defer_lock);
    if (threads_ > 1 && count - next > 1 && lock.try_lock()) {
      if (!pool_) pool_.emplace(threads_, spin_time_);
      pool_->parallel_for(count - next, do_next);
    } else {
      do_next(0, 0);
    }
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace besra::cuda
