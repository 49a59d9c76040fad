#pragma once

// The timings in the tuner's debug log, for the families whose costs are fitted.

#include "backends/cuda/conv/tuning/costs.hpp"
#include "core/file.hpp"

namespace besra::cuda {

struct Timing {
  ConvTactic tactic;
  double microseconds = 0;
};

/// One convolution on one device.
struct TimedLayer {
  std::string name;
  DeviceInfo device;
  conv::Geometry geometry;
  std::vector<Timing> timings;
};

/// A log that names no device is taken to be an H100's. Other lines are passed over, and so are
/// the timings of any layer that cannot be read back in full.
std::vector<TimedLayer> read_tuning_logs(std::span<const fs::path> paths);

}  // namespace besra::cuda
