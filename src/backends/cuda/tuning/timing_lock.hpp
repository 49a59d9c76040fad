#pragma once

namespace besra::cuda::conv {

/// While it lasts, keeps the other processes that share the cache from timing kernels, which would
/// spoil their timings and this one's. It is a courtesy: it gives up after two seconds, or at once
/// if the cache cannot be written.
class TimingLock {
 public:
  TimingLock();
  TimingLock(const TimingLock&) = delete;
  TimingLock& operator=(const TimingLock&) = delete;
  ~TimingLock();

 private:
  int descriptor_;
};

}  // namespace besra::cuda::conv
