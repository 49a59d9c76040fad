#include "interrupt.hpp"

#include <atomic>
#include <csignal>

namespace besra::cli {
namespace {

std::atomic<bool> interrupted = false;

void on_signal(int /*number*/) {
  interrupted = true;
  std::signal(SIGINT, SIG_DFL);
  std::signal(SIGTERM, SIG_DFL);
}

}  // namespace

void catch_interrupts() {
  std::signal(SIGINT, on_signal);
  std::signal(SIGTERM, on_signal);
}

bool was_interrupted() { return interrupted; }

}  // namespace besra::cli
