#include "core/thread_pool.hpp"

#include <sched.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "core/error.hpp"
#include "core/limits.hpp"

namespace besra {
namespace {

/// Longer than the gap between two layers, and short enough to cost nothing between requests.
constexpr std::chrono::microseconds kSpinTime{300};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Returns once `value` differs from `old`.
void await_change(const std::atomic<int>& value, int old) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (value.load(std::memory_order_acquire) == old) {
    relax();
    if (std::chrono::steady_clock::now() > deadline) value.wait(old);
  }
}

}  // namespace

int available_cores() {
  cpu_set_t allowed;
  return ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

class ThreadPool::Impl {
 public:
  explicit Impl(int threads) {
    for (int worker = 1; worker < threads; ++worker) {
      workers_.emplace_back([this, worker] { serve(worker); });
    }
  }

  ~Impl() {
    stopping_ = true;
    announce();
  }

  int size() const { return static_cast<int>(workers_.size()) + 1; }

  void run(std::int64_t count, const void* task, Call call) {
    count_ = count;
    task_ = task;
    call_ = call;
    next_ = 0;
    if (count > 1 && size() > 1) {
      busy_ = size() - 1;
      announce();
    }
    work(0);
    for (int busy = busy_; busy != 0; busy = busy_) await_change(busy_, busy);
  }

 private:
  void announce() {
    ++round_;
    round_.notify_all();
  }

  void work(int worker) {
    for (std::int64_t index = next_++; index < count_; index = next_++) call_(task_, index, worker);
  }

  void serve(int worker) {
    for (int seen = 0;; seen = static_cast<int>(seen + 1U)) {
      await_change(round_, seen);
      if (stopping_) return;
      work(worker);
      --busy_;
      busy_.notify_one();
    }
  }

  std::int64_t count_ = 0;
  const void* task_ = nullptr;
  Call call_ = nullptr;
  bool stopping_ = false;
  alignas(64) std::atomic<int> round_ = 0;
  alignas(64) std::atomic<int> busy_ = 0;
  alignas(64) std::atomic<std::int64_t> next_ = 0;
  std::vector<std::jthread> workers_;
};

ThreadPool::ThreadPool(int threads) {
  require(0 <= threads && threads <= limits::kThreads, ErrorCode::kInvalidArgument,
          "the thread count must be from 0 to {}, not {}", limits::kThreads, threads);
  impl_ = std::make_unique<Impl>(threads == 0 ? available_cores() : threads);
}

ThreadPool::~ThreadPool() = default;

int ThreadPool::size() const { return impl_->size(); }

void ThreadPool::run(std::int64_t count, const void* task, Call call) {
  impl_->run(count, task, call);
}

}  // namespace besra
