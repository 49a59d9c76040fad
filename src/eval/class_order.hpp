#pragma once

// Which class each id in YOLO's labels means.

#include <vector>

#include "eval/data_yaml.hpp"

namespace besra {

struct ClassOrder {
  DataYaml yaml;  ///< With the names of whichever file gives them, and none if nothing does.
  std::vector<fs::path> files;  ///< All that were read.
};

/// By the `name_files` among the labels, and by what lies above their `folder`. Throws if two files
/// disagree. The model's `class_names` tell which are another model's.
ClassOrder find_class_order(const fs::path& folder, const std::vector<fs::path>& name_files,
                            const std::vector<std::string>& class_names);

/// By the data.yaml, or if that only counts the classes, by the `name_files` or what is beside it.
ClassOrder find_class_order(const DataYaml& yaml, const std::vector<fs::path>& name_files,
                            const std::vector<std::string>& class_names);

}  // namespace besra
