#pragma once

#include <vector>

#include "backends/cuda/driver/device.hpp"
#include "backends/cuda/pipeline/footprint.hpp"
#include "backends/cuda/pipeline/host_threads.hpp"
#include "backends/cuda/pipeline/preprocess.hpp"

namespace besra::cuda {

/// Brings what resizing reads of host images within the device's reach. Ordinary memory is staged
/// in page-locked memory, and crosses the bus piece by piece. Page-locked memory crosses from where
/// it lies. An integrated GPU has no bus to cross.
class Staging {
 public:
  /// So many uploads may be in use at once.
  static constexpr int kSlots = 3;

  Staging(std::shared_ptr<HostThreads> threads, const DeviceInfo& device)
      : threads_(std::move(threads)),
        is_integrated_(device.is_integrated),
        reads_pageable_(device.is_integrated && device.reads_pageable_memory) {}

  /// The images as the device will have them once `stream` gets there. Their pixels must last until
  /// the work that reads them has ended, and so must that of the last upload to `slot` by now.
  std::vector<DeviceImage> upload(std::span<const PlacedImage> images, const Stream& stream,
                                  int slot = 0);
  /// The same for all of one resolved() image, in memory that only the next keep() uses again.
  ImageView keep(const ImageView& image, const Stream& stream);

  HostThreads& workers() { return *threads_; }
  /// Frees the memory, which nothing may be using.
  void release() { buffers_ = {}; }

 private:
  struct Buffers {
    PinnedMemory on_host;
    DeviceMemory on_device;
  };
  class Upload;

  std::shared_ptr<HostThreads> threads_;
  bool is_integrated_;
  bool reads_pageable_;
  Footprints footprints_;
  std::array<Buffers, kSlots + 1> buffers_;  ///< The last is for keep().
};

}  // namespace besra::cuda
