#pragma once

#include <deque>
#include <mutex>

#include "besra/model_info.hpp"
#include "plan/backend.hpp"

namespace besra {

/// The times of a runner's latest calls. Any thread may use it.
class CallTimes {
 public:
  void add(const StageTimes& stages, double total);
  Statistics statistics() const;
  void reset();

 private:
  struct Call : StageTimes {
    double total = 0;
  };

  mutable std::mutex mutex_;
  std::deque<Call> latest_;
  std::int64_t count_ = 0;
};

}  // namespace besra
