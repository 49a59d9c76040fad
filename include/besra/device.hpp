#pragma once

#include <cstdint>

namespace besra {

/// The caller's arrays in a GPU's memory, for the detections of a batch. Each image has `capacity`
/// places, filled best score first. The places past its count hold zeros, and -1 as the class.
struct DeviceDetections {
  int capacity = 0;
  std::int32_t* counts = nullptr;     ///< [images]
  float* boxes = nullptr;             ///< [images, capacity, 4]: x1, y1, x2, y2, as in Box.
  float* scores = nullptr;            ///< [images, capacity]
  std::int32_t* class_ids = nullptr;  ///< [images, capacity]
};

}  // namespace besra
