#pragma once

#include <vector>

#include "backends/cuda/driver/device.hpp"
#include "core/thread_pool.hpp"
#include "image/placed_image.hpp"

namespace besra::cuda {

/// Brings images from the host to the device, through page-locked memory.
class Staging {
 public:
  /// `threads` as in Options.
  explicit Staging(int threads) : threads_(threads) {}

  /// The resolved() images as they will be on the device once `stream` gets there. Work that reads
  /// those of the last call must have ended.
  std::vector<PlacedImage> upload(std::span<const PlacedImage> images, const Stream& stream);

 private:
  /// Returns the plane on the device, and moves `offset` past it.
  ImageView::Plane upload_plane(const ImageView& image, int plane, std::size_t& offset,
                                const Stream& stream);

  int threads_;
  std::unique_ptr<ThreadPool> pool_;
  PinnedMemory on_host_;
  DeviceMemory on_device_;
};

}  // namespace besra::cuda
