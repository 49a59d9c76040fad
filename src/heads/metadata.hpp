#pragma once

#include <optional>
#include <string>

#include "detect/model.hpp"

namespace besra::heads {

/// Takes the labels and the input's size from the metadata that Ultralytics' exporters write, where
/// the model has none yet. An entry that cannot be read is a warning.
void adopt_metadata(Model& model);

/// What an Ultralytics export says of its head.
struct UltralyticsHead {
  std::string task;  ///< "detect", "segment", "pose" or "obb"; empty in any other file.
  std::string name;  ///< The module's class, such as "Pose26". Older exports leave it out.
  int classes = 0;
  std::optional<std::array<int, 2>> keypoint_shape;  ///< Points, and values for each.

  bool exists() const { return !task.empty(); }
  /// False if the module is one for another task.
  bool is_consistent() const;
};

UltralyticsHead ultralytics_head(const Model& model);

}  // namespace besra::heads
