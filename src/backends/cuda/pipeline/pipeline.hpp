#pragma once

#include "backends/cuda/pipeline/finishing.hpp"
#include "backends/cuda/pipeline/staging.hpp"
#include "backends/cuda/run/network.hpp"
#include "plan/backend.hpp"

namespace besra::cuda {

/// The most images that one run takes.
int largest_batch(const BatchRange& range);
/// The size of the plan that runs `images` of them, which are no more than that.
int batch_room(const BatchRange& range, int images);

class DevicePipeline : public Pipeline {
 public:
  /// As enqueue(), with the device current. If it `waits`, no image is left marked as overflowed.
  virtual void enqueue_to(const Destination& results, std::span<const PlacedImage> images,
                          const Selection& selection, const Stream& stream, bool waits) = 0;
};

/// Makes a DevicePipeline. What the arguments refer to must outlive the result. `tuning` is for the
/// usual batch size.
std::unique_ptr<Pipeline> make_pipeline(Gpu& gpu, const RunQueue& queue, Staging& staging,
                                        const DetectionGraph& source, Tuning tuning);

}  // namespace besra::cuda
