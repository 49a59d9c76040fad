#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "besra/api.hpp"
#include "besra/image.hpp"

namespace besra {

// All coordinates are pixels of the upright original image.

struct Box {
  float x1 = 0, y1 = 0, x2 = 0, y2 = 0;
};

struct RotatedBox {
  float cx = 0, cy = 0, width = 0, height = 0;
  float angle = 0;  ///< Radians, clockwise on the screen.
};

struct Keypoint {
  float x = 0, y = 0;
  float score = 1;  ///< 1 where the model gives none.
};

/// The pixels of one object, within a rectangle of the image.
struct Mask {
  int left = 0, top = 0, width = 0, height = 0;
  std::vector<std::uint8_t> pixels{};  ///< Row by row: 1 on the object, 0 elsewhere.
};

struct Detection {
  int class_id = 0;     ///< The model's own index.
  std::string label{};  ///< The class's name, or its index where the model has no labels.
  float score = 0;
  Box box{};  ///< Clipped to the image. For a rotated box, the upright box around it.
  std::optional<RotatedBox> rotated{};
  std::vector<Keypoint> keypoints{};
  std::optional<Mask> mask{};
  std::optional<std::int64_t> track_id{};  ///< From a Tracker, which counts from 1.
};

/// What was found in one image, best score first.
struct Detections {
  std::vector<Detection> items{};
  int width = 0;  ///< Of the image.
  int height = 0;
  /// `top_k` or `max_detections` left out boxes that passed the score threshold.
  bool truncated = false;

  auto begin() const { return items.begin(); }
  auto end() const { return items.end(); }
  std::size_t size() const { return items.size(); }
  bool empty() const { return items.empty(); }
  const Detection& operator[](std::size_t index) const { return items[index]; }
};

/// The caller's arrays in a GPU's memory, for the detections of a batch. Each image has `capacity`
/// places, filled best score first. The places past its count hold zeros, and -1 as the class.
struct DeviceDetections {
  int capacity = 0;
  std::int32_t* counts = nullptr;     ///< [images]; -1 where FP16 overflowed: enqueue it again.
  float* boxes = nullptr;             ///< [images, capacity, 4]: x1, y1, x2, y2, as in Box.
  float* scores = nullptr;            ///< [images, capacity]
  std::int32_t* class_ids = nullptr;  ///< [images, capacity]

  // The rest is optional. DetectorInfo says which of it a model gives.
  /// [images]: 1 where `capacity`, `top_k` or `max_detections` left out boxes, else 0.
  std::int32_t* truncated = nullptr;
  float* rotated = nullptr;    ///< [images, capacity, 5]: as in RotatedBox.
  int keypoint_count = 0;      ///< It must be the model's.
  float* keypoints = nullptr;  ///< [images, capacity, keypoint_count, 3]: as in Keypoint.

  /// An image's masks lie one after another in its part of `mask_pixels`, each as in Mask. No mask
  /// is larger than the image.
  std::int64_t mask_capacity = 0;
  std::uint8_t* mask_pixels = nullptr;  ///< [images, mask_capacity]
  std::int32_t* mask_rects = nullptr;   ///< [images, capacity, 4]: left, top, width, height.
  /// [images, capacity]: where a mask starts in its image's part; -1 if there was no room for it.
  std::int64_t* mask_offsets = nullptr;
};

/// Draws the boxes with their labels, and any masks and keypoints.
BESRA_API void draw(Image& image, const Detections& detections);

}  // namespace besra
