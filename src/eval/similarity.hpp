#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "eval/data_set.hpp"

namespace besra {

/// What of a detection is compared with the labels.
enum class Task { kBoxes, kRotated, kMasks, kKeypoints };

std::string_view name_of(Task task);

/// Whether the object's label says anything about `task`.
bool serves(const Object& object, Task task);

Rectangle rectangle_of(const Box& box);

/// Below this, a detection and an object match at none of COCO's thresholds.
constexpr double kLeastSimilarity = 0.5;

struct Similar {
  int object = 0;
  /// IoU, or for keypoints COCO's OKS. With a crowd, the share of the detection that lies within
  /// it.
  double similarity = 0;
};

/// For each detection, the objects that it could match, in their order. Pairs that are far apart
/// cost nothing.
std::vector<std::vector<Similar>> find_similar(Task task,
                                               std::span<const Detection* const> detections,
                                               std::span<const Object* const> objects, Size image);

}  // namespace besra
