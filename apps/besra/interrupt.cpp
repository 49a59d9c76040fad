#include "interrupt.hpp"

#include <atomic>
#include <csignal>
#include <ctime>

namespace besra::cli {
namespace {

std::atomic<long> interrupted_at = -1;  ///< In milliseconds.
std::atomic<int> interrupted_by = 0;

void on_signal(int number) {
  // `timeout` sends one signal twice: to the process, and to its group.
  constexpr long kEchoMilliseconds = 500;
  timespec time{};
  ::clock_gettime(CLOCK_MONOTONIC, &time);
  const long now = time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
  long first = -1;
  interrupted_by = number;
  if (interrupted_at.compare_exchange_strong(first, now) || now - first < kEchoMilliseconds) return;
  end_by_interrupt();
}

}  // namespace

void catch_interrupts() {
  std::signal(SIGINT, on_signal);
  std::signal(SIGTERM, on_signal);
  // Under nohup, it is meant to be ignored.
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) std::signal(SIGHUP, on_signal);
}

void end_by_interrupt() {
  std::signal(interrupted_by, SIG_DFL);
  std::raise(interrupted_by);
}

bool was_interrupted() { return interrupted_at >= 0; }

}  // namespace besra::cli
