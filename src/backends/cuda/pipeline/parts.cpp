#include "backends/cuda/pipeline/parts.hpp"

#include <bit>
#include <cmath>

namespace besra::cuda {

int part_size(const DetectionGraph& source, int room, const DeviceInfo& device, bool allows_half) {
  // A smaller part saves less than its launches cost.
  constexpr double kLeastPartBytes = 8 << 20;
  constexpr int kMostParts = 4;
  constexpr double kBusBytesPerMicrosecond = 25'000;  // PCIe 4.
  // Smaller batches compute a little slower, which outweighs hiding a short upload.
  constexpr double kLeastUploadShare = 0.3;
  if (device.is_integrated) return 0;

  const double bytes = 3.0 * source.input_size.width * source.input_size.height;
  const int size = static_cast<int>(
      std::max(std::bit_ceil(static_cast<unsigned>(std::ceil(kLeastPartBytes / bytes))),
               std::bit_floor(static_cast<unsigned>(room / kMostParts))));
  if (2 * size > room) return 0;
  // Networks reach about half the peak, and a product is two operations.
  const double compute =
      count_flops(source.graph) /
      (device.products_per_cycle(allows_half ? 2 : 4) * device.multiprocessors * device.megahertz);
  return bytes / kBusBytesPerMicrosecond >= kLeastUploadShare * compute ? size : 0;
}

}  // namespace besra::cuda
