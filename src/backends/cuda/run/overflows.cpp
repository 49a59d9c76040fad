#include "backends/cuda/run/overflows.hpp"

#include "core/log.hpp"
#include "core/text.hpp"

namespace besra::cuda {

void Overflows::apply_to(PlanOptions& options) const {
  const std::lock_guard lock(mutex_);
  options.wide = wide_;
  if (is_all_wide_) options.allows_half = false;
}

void Overflows::learn(const SurveyResult& survey) {
  const std::lock_guard lock(mutex_);
  if (is_all_wide_) return;
  if (survey.large.empty()) {
    // Such an input says nothing about the next.
    if (survey.has_non_finite) return;
    is_all_wide_ = true;
    warn("FP16's rounding led to values that are not finite, so the model is FP32 from now on");
  } else {
    const std::size_t before = wide_.size();
    wide_.insert(survey.large.begin(), survey.large.end());
    if (wide_.size() == before) return;
    warn("{} of the model's values, from '{}' on, are too large for FP16, and are FP32 from now on",
         survey.large.size(), printable(survey.large.front().layer));
  }
  notice_flag();
  checks_due_ = 0;
  ++revision_;
}

int* Overflows::flag() {
  const std::lock_guard lock(mutex_);
  if (flag_.size() == 0) {
    flag_ = PinnedMemory(sizeof(int));
    new (flag_.data()) int{0};
  }
  return as_pointer<int>(flag_.address());
}

bool Overflows::wants_check() {
  const std::lock_guard lock(mutex_);
  notice_flag();
  if (checks_due_ == 0) return false;
  --checks_due_;
  return true;
}

void Overflows::notice_flag() {
  auto* flag = as_pointer<volatile int>(flag_.address());
  if (flag == nullptr || *flag == 0) return;
  *flag = 0;
  checks_due_ = kCheckedCalls;
  warn(
      "an earlier enqueue() met values that FP16 cannot hold, and gave those images a count of -1, "
      "or outputs of NaN. Enqueue them again");
}

}  // namespace besra::cuda
