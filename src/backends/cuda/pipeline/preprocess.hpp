#pragma once

#include "backends/cuda/driver/launch.hpp"
#include "backends/cuda/pipeline/parameters.cuh"
#include "backends/cuda/plan/layout.hpp"
#include "image/placed_image.hpp"

namespace besra::cuda {

/// An image in the device's memory.
struct DeviceImage : PlacedImage {
  /// Above 0, the view holds only the rows that resizing reads: those of the first so many taps of
  /// each resized row in turn. The other taps have no weight.
  int gathered_taps = 0;
};

/// What pre-processing reads of an image in the device's memory.
ImageParameters describe_image(const DeviceImage& placed);

/// Makes `images` inputs of the size `size` at `input`, from that many ImageParameters.
Launch preprocess_launch(const Preprocess& preprocess, Size size, const Place& place,
                         int64_t images, Address parameters, Address input);

}  // namespace besra::cuda
