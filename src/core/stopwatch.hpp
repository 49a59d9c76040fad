#pragma once

#include <chrono>
#include <utility>

namespace besra {

class Stopwatch {
 public:
  double milliseconds() const {
    return std::chrono::duration<double, std::milli>(Clock::now() - start_).count();
  }
  /// The same, and starts again.
  double lap() { return std::exchange(*this, Stopwatch()).milliseconds(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace besra
