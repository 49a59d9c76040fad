#pragma once

#include "backends/cuda/driver/launch.hpp"
#include "backends/cuda/pipeline/parameters.cuh"
#include "backends/cuda/plan/layout.hpp"
#include "image/placed_image.hpp"

namespace besra::cuda {

/// An image in the device's memory.
struct DeviceImage : PlacedImage {
  /// Where the view holds only the lines that resizing reads, these tables in the device's memory
  /// give each line's place in it. The rows are of the first plane, and of the others.
  std::array<const int*, 2> stored_rows{};
  const int* stored_columns = nullptr;
};

/// What pre-processing reads of an image in the device's memory.
ImageParameters describe_image(const DeviceImage& placed);

/// Makes `images` inputs of the size `size` at `input`, from that many ImageParameters.
Launch preprocess_launch(const Preprocess& preprocess, Size size, const Place& place,
                         int64_t images, Address parameters, Address input);

}  // namespace besra::cuda
