#include "runtime/call_times.hpp"

#include <numeric>

namespace besra {

void CallTimes::add(const StageTimes& stages, double total) {
  constexpr std::size_t kKept = 1000;
  const std::lock_guard lock(mutex_);
  if (latest_.size() == kKept) latest_.pop_front();
  latest_.push_back({stages, total});
  ++count_;
}

Statistics CallTimes::statistics() const {
  const std::lock_guard lock(mutex_);
  if (latest_.empty()) return {};
  const auto timing = [&](double Call::* stage) {
    std::vector<double> times;
    times.reserve(latest_.size());
    for (const Call& call : latest_) times.push_back(call.*stage);
    std::ranges::sort(times);
    // By nearest rank.
    const auto percentile = [&](int percent) {
      return times[ceil_div(std::ssize(times) * percent, 100) - 1];
    };
    return Timing{std::reduce(times.begin(), times.end()) / static_cast<double>(times.size()),
                  percentile(50), percentile(90), percentile(99)};
  };
  return {count_, timing(&Call::preprocess), timing(&Call::network), timing(&Call::postprocess),
          timing(&Call::total)};
}

void CallTimes::reset() {
  const std::lock_guard lock(mutex_);
  latest_.clear();
  count_ = 0;
}

}  // namespace besra
