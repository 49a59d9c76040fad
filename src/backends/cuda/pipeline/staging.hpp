#pragma once

#include <vector>

#include "backends/cuda/driver/device.hpp"
#include "backends/cuda/pipeline/preprocess.hpp"
#include "core/thread_pool.hpp"

namespace besra::cuda {

/// Brings images from the host to the device, through page-locked memory.
class Staging {
 public:
  /// `threads` as in Options.
  explicit Staging(int threads) : threads_(threads) {}

  /// The resolved() images as they will be on the device once `stream` gets there. Work that reads
  /// those of the last call must have ended.
  std::vector<DeviceImage> upload(std::span<const PlacedImage> images, const Stream& stream);
  /// The few threads that copy, which are free once upload() has returned.
  ThreadPool& pool();

 private:
  /// Some rows of a plane on the host, in the order that they take on the device.
  struct Rows {
    ImageView::Plane* plane;
    std::size_t row_bytes;
    std::vector<int> numbers;
  };

  void reserve(std::size_t bytes);
  void upload_rows(const Rows& rows, std::size_t offset, const Stream& stream);

  int threads_;
  std::unique_ptr<ThreadPool> pool_;
  PinnedMemory on_host_;
  DeviceMemory on_device_;
};

}  // namespace besra::cuda
