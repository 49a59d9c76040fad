#include "interrupt.hpp"

#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <ctime>
#include <tuple>

namespace besra::cli {
namespace {

std::atomic<long> interrupted_at = -1;  ///< In milliseconds.
std::atomic<int> interrupted_by = 0;
std::atomic<const char*> last_words = nullptr;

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

void set_last_words(const char* text) { last_words = text; }

void end_by_interrupt() {
  // A reader that has stalled must not keep the process alive.
  pollfd output{STDOUT_FILENO, POLLOUT};
  if (const char* text = last_words.exchange(nullptr); text != nullptr && ::poll(&output, 1, 0) > 0)
    std::ignore = ::write(STDOUT_FILENO, text, std::strlen(text));
  std::signal(interrupted_by, SIG_DFL);
  std::raise(interrupted_by);
}

bool was_interrupted() { return interrupted_at >= 0; }

}  // namespace besra::cli
