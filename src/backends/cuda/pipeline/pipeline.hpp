#pragma once

#include "backends/cuda/pipeline/staging.hpp"
#include "backends/cuda/run/gpu.hpp"
#include "plan/backend.hpp"

namespace besra::cuda {

/// The most images that one run takes.
int largest_batch(const BatchRange& range);
/// The size of the plan that runs `images` of them, which are no more than that.
int batch_room(const BatchRange& range, int images);

/// All the arguments but the stream must outlive the result.
std::unique_ptr<Pipeline> make_pipeline(Gpu& gpu, const Stream& stream, Staging& staging,
                                        const DetectionGraph& source);

}  // namespace besra::cuda
