#pragma once

#include <atomic>
#include <mutex>

#include "backends/cuda/driver/device.hpp"
#include "backends/cuda/plan/survey.hpp"

namespace besra::cuda {

/// What a model's calls have shown of FP16's range, for all its plans and clones. Any number of
/// threads may use it.
class Overflows {
 public:
  /// So many calls of enqueue() wait for their results once one that did not wait has overflowed.
  static constexpr int kCheckedCalls = 100;

  /// A plan that was made at an earlier revision is to be made again.
  int revision() const { return revision_; }
  /// Takes out of FP16 what has overflowed in it.
  void apply_to(PlanOptions& options) const;
  /// From the survey of an image that raised an alarm.
  void learn(const SurveyResult& survey);

  /// What the runs that nobody waits for report to. It needs the device to be current.
  int* flag();
  /// Whether this call of enqueue() must wait, so that an overflow that recurs can be mended.
  bool wants_check();

 private:
  void notice_flag();

  mutable std::mutex mutex_;
  std::atomic<int> revision_ = 0;
  ValueNames wide_;
  bool is_all_wide_ = false;
  PinnedMemory flag_;
  int checks_due_ = 0;
};

}  // namespace besra::cuda
