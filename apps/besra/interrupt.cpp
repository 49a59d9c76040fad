#include "interrupt.hpp"

#include <atomic>
#include <csignal>
#include <ctime>

namespace besra::cli {
namespace {

std::atomic<long> interrupted_at = -1;  ///< In milliseconds.

void on_signal(int number) {
  // `timeout` sends one signal twice: to the process, and to its group.
  constexpr long kEchoMilliseconds = 500;
  timespec time{};
  ::clock_gettime(CLOCK_MONOTONIC, &time);
  const long now = time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
  long first = -1;
  if (interrupted_at.compare_exchange_strong(first, now) || now - first < kEchoMilliseconds) return;
  std::signal(number, SIG_DFL);
  std::raise(number);
}

}  // namespace

void catch_interrupts() {
  std::signal(SIGINT, on_signal);
  std::signal(SIGTERM, on_signal);
}

bool was_interrupted() { return interrupted_at >= 0; }

}  // namespace besra::cli
