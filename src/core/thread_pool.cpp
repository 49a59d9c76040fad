#include "core/thread_pool.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "core/cgroup.hpp"
#include "core/error.hpp"
#include "core/limits.hpp"

namespace besra {
namespace {

using Clock = std::chrono::steady_clock;

/// After this long an idle worker offers its core to whoever else wants it.
constexpr std::chrono::microseconds kYieldTime{20};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Returns once `value` differs from `old`.
void await_change(const std::atomic<int>& value, int old, Clock::duration spin_time,
                  Clock::duration yield_time) {
  const Clock::time_point start = Clock::now();
  while (value.load(std::memory_order_acquire) == old) {
    relax();
    const Clock::duration waited = Clock::now() - start;
    if (waited >= spin_time) return value.wait(old);
    if (waited > yield_time) std::this_thread::yield();
  }
}

/// The indices that one thread starts with. It takes them from the front, so that it meets the same
/// part of an image in layer after layer, and threads that have run out take them from the back.
class alignas(128) Share {
 public:
  void assign(std::uint64_t first, std::uint64_t end) {
    range_.store(first << 32 | end, std::memory_order_release);
  }

  /// -1 if none is left.
  std::int64_t take(bool from_front) {
    std::uint64_t range = range_.load(std::memory_order_relaxed);
    for (;;) {
      const auto first = static_cast<std::int64_t>(range >> 32);
      const auto end = static_cast<std::int64_t>(range & 0xffffffff);
      if (first == end) return -1;
      const std::uint64_t rest = from_front ? range + (std::uint64_t{1} << 32) : range - 1;
      if (range_.compare_exchange_weak(range, rest, std::memory_order_acquire,
                                       std::memory_order_relaxed)) {
        return from_front ? first : end - 1;
      }
    }
  }

 private:
  std::atomic<std::uint64_t> range_ = 0;
};

}  // namespace

int available_cores() {
  cpu_set_t allowed;
  const int cores = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : static_cast<int>(std::thread::hardware_concurrency());
  return std::clamp(cores, 1, cgroup_cores().value_or(limits::kThreads));
}

// A loop ends when its tasks are done, whoever did them, so a worker that is asleep or has lost its
// core holds nobody up. Only a thread that holds a task may look at the loop's description.
class ThreadPool::Impl {
 public:
  Impl(int threads, Clock::duration spin_time) : shares_(threads), spin_time_(spin_time) {
    try {
      for (int worker = 1; worker < threads; ++worker) {
        workers_.emplace_back([this, worker] { serve(worker); });
      }
    } catch (const std::system_error& error) {
      stop();
      fail(ErrorCode::kOutOfMemory, "cannot start {} threads: {}", threads, error.what());
    }
  }

  ~Impl() { stop(); }

  int size() const { return static_cast<int>(shares_.size()); }

  void run(std::int64_t count, const void* task, Call call) {
    if (count <= 1 || size() == 1) {
      for (std::int64_t index = 0; index < count; ++index) call(task, index, 0);
      return;
    }
    require(count <= limits::kTensorElements, ErrorCode::kInternal, "too many tasks: {}", count);
    task_ = task;
    call_ = call;
    unfinished_.store(static_cast<int>(count), std::memory_order_relaxed);
    const auto boundary = [&](int worker) { return (count * worker + size() - 1) / size(); };
    for (int worker = 0; worker < size(); ++worker) {
      shares_[worker].assign(boundary(worker), boundary(worker + 1));
    }
    announce();
    work(0);
    // The caller never yields: it would get its core back only after the other's time slice.
    for (int left = unfinished_; left != 0; left = unfinished_) {
      await_change(unfinished_, left, spin_time_, spin_time_);
    }
  }

 private:
  void announce() {
    ++round_;
    round_.notify_all();
  }

  void stop() {
    stopping_ = true;
    announce();
  }

  void work(int worker) {
    for (int distance = 0; distance < size(); ++distance) {
      Share& share = shares_[(worker + distance) % size()];
      int done = 0;
      for (std::int64_t index = 0; (index = share.take(distance == 0)) >= 0; ++done) {
        call_(task_, index, worker);
      }
      if (done > 0 && unfinished_.fetch_sub(done) == done && worker != 0) unfinished_.notify_one();
    }
  }

  void serve(int worker) {
    for (int seen = round_; !stopping_; seen = round_) {
      work(worker);
      await_change(round_, seen, spin_time_, kYieldTime);
    }
  }

  std::vector<Share> shares_;
  Clock::duration spin_time_;
  const void* task_ = nullptr;
  Call call_ = nullptr;
  std::atomic<bool> stopping_ = false;
  alignas(128) std::atomic<int> round_ = 0;
  alignas(128) std::atomic<int> unfinished_ = 0;
  std::vector<std::jthread> workers_;
};

ThreadPool::ThreadPool(int threads, std::chrono::microseconds spin_time) {
  require(0 <= threads && threads <= limits::kThreads, ErrorCode::kInvalidArgument,
          "the thread count must be from 0 to {}, not {}", limits::kThreads, threads);
  impl_ = std::make_unique<Impl>(threads == 0 ? available_cores() : threads, spin_time);
}

ThreadPool::~ThreadPool() = default;

int ThreadPool::size() const { return impl_->size(); }

void ThreadPool::run(std::int64_t count, const void* task, Call call) {
  impl_->run(count, task, call);
}

void run_side_by_side(std::int64_t count, const std::function<void(std::int64_t)>& task) {
  if (count == 0) return;
  std::vector<std::exception_ptr> errors(count);
  ThreadPool pool(static_cast<int>(std::min<std::int64_t>(available_cores(), count)));
  pool.parallel_for(count, [&](std::int64_t index, int /*worker*/) {
    try {
      task(index);
    } catch (...) {
      errors[index] = std::current_exception();
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace besra
