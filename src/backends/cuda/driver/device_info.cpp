#include "backends/cuda/driver/device_info.hpp"

#include <algorithm>

namespace besra::cuda {
namespace {

// The shares of the peaks that good kernels reach.
constexpr double kMemoryEfficiency = 0.93;
constexpr double kTensorEfficiency = 0.65;
constexpr double kFloatEfficiency = 0.3;

double memory_bytes_per_cycle(const DeviceInfo& device) {
  return kMemoryEfficiency * 1000 * device.gigabytes_per_second / device.megahertz;
}

}  // namespace

double DeviceInfo::products_per_cycle(int element_bytes) const {
  if (element_bytes == 4) return capability <= 80 ? 64 : 128;
  return element_bytes == 2 ? half_products : integer_products;
}

double DeviceInfo::memory_cycles(double bytes) const {
  constexpr double kCachedBytesPerCycle = 22;  // To each multiprocessor.
  const double cached = kCachedBytesPerCycle * multiprocessors;
  return bytes /
         (bytes < 0.67 * l2_bytes ? cached : std::min(cached, memory_bytes_per_cycle(*this)));
}

bool DeviceInfo::is_brief(const Work& work) const {
  constexpr double kBriefMicroseconds = 6;
  const double products = products_per_cycle(std::max(work.element_bytes, 2)) * multiprocessors *
                          (work.element_bytes == 4 ? kFloatEfficiency : kTensorEfficiency);
  return has_programmatic_launch &&
         std::max(work.bytes / memory_bytes_per_cycle(*this), work.products / products) <
             kBriefMicroseconds * megahertz;
}

}  // namespace besra::cuda
