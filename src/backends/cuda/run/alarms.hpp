#pragma once

#include <span>
#include <vector>

#include "backends/cuda/driver/device.hpp"
#include "backends/cuda/run/report.cuh"

namespace besra::cuda {

KernelSource report_kernel();

/// A flag for each image of a plan, which its kernels raise where FP16 has overflowed.
class Alarms {
 public:
  Alarms(std::int64_t images, const Stream& stream);

  Address address() const { return raised_.address(); }
  /// For a run that the host waits for, and then calls take().
  AlarmReport to_host() const;
  /// For a run that nobody waits for. Any of its alarms sets `flag`, in page-locked memory.
  AlarmReport to_flag(int* flag) const { return {as_pointer<int>(address()), flag, 0}; }

  /// What follows a network that has no decoder, one launch after the other.
  std::vector<Launch> report_launches(const AlarmReport& report,
                                      std::span<const ReportArguments::Output> spoiled = {}) const;

  // These need the run to have ended.
  void forget();
  bool is_reported(int image) const { return reported()[image] != 0; }
  /// The images that were reported since the last call.
  std::vector<int> take();
  /// Whether take() has been called, so that some real input has been through the plan.
  bool has_been_checked() const { return has_been_checked_; }

 private:
  std::span<int> reported() const {
    return {as_pointer<int>(reported_.address()), reported_.size() / sizeof(int)};
  }

  DeviceMemory raised_;
  PinnedMemory reported_;
  bool has_been_checked_ = false;
};

}  // namespace besra::cuda
