#pragma once

// A large batch of host images runs as parts, so that one computes while the next crosses the bus.

#include "backends/cuda/driver/device_info.hpp"
#include "detect/detection_graph.hpp"

namespace besra::cuda {

/// The images in each part of a batch that has room for `room`, or 0 if parts would not pay. It
/// goes by the model and the device alone, so that no image's neighbours decide which kernels it
/// meets.
int part_size(const DetectionGraph& source, int room, const DeviceInfo& device, bool allows_half);

}  // namespace besra::cuda
