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

/// IoU, or for keypoints COCO's OKS, as [detection][object]. With a crowd, it is the share of the
/// detection that lies within it.
std::vector<std::vector<double>> similarities(Task task,
                                              std::span<const Detection* const> detections,
                                              std::span<const Object* const> objects, Size image);

}  // namespace besra
