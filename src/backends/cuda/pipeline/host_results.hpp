#pragma once

#include "backends/cuda/pipeline/finishing.hpp"
#include "backends/cuda/pipeline/host_threads.hpp"

namespace besra::cuda {

/// Result arrays in page-locked memory, which kernels fill and the host makes into Detections.
class HostResults {
 public:
  /// The places for each image that runs have needed so far.
  int64_t room() const { return room_; }
  /// For the next run, on `stream`.
  const ResultArrays& prepare(const ResultParts& parts, int64_t images, int capacity,
                              const Stream& stream);
  /// Makes as many detections as the last run had, so that read() only has to fill them in. It is
  /// for the time that the host would spend waiting.
  void allocate(std::span<Detections> results) const;

  // These need the run to have ended.
  /// Makes more room if there was too little, in which case the run must be repeated.
  bool grow_if_full();
  /// Leaves the images' sizes as they are, and the images that overflowed FP16 empty.
  void read(std::span<Detections> results, std::span<const std::string> labels,
            HostThreads& threads);

 private:
  void read_image(int64_t image, Detections& result, std::span<const std::string> labels) const;
  void read_masks(std::span<Detections> results, HostThreads& threads) const;

  int64_t room_ = kUsualCapacity;
  int64_t mask_bytes_ = 1 << 20;
  int64_t images_ = 0;
  int keypoint_count_ = 0;
  ResultArrays arrays_{};
  std::vector<int> last_counts_;
  PinnedMemory memory_;
  DeviceMemory mask_bytes_taken_;
};

}  // namespace besra::cuda
