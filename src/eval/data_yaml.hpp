#pragma once

// The data.yaml of Ultralytics and Roboflow.

#include <optional>
#include <string>
#include <vector>

#include "core/file.hpp"

namespace besra {

struct KeypointShape {
  int count = 0;
  int values = 0;  ///< x and y, or those and a visibility.
};

struct DataYaml {
  fs::path file;
  std::vector<std::string> names;  ///< None if it gives only their count.
  std::optional<KeypointShape> keypoints;
  std::vector<double> sigmas;  ///< Of the keypoints, if it has its own.
  fs::path root;               ///< Its `path`.
  std::vector<fs::path> val;
  std::vector<fs::path> splits;  ///< Those of `train`, `val` and `test`.
};

bool is_yaml_file(const fs::path& path);

/// Errors name the file.
DataYaml read_data_yaml(const fs::path& file);

/// The one in `folder` that describes a data set, if there is any.
std::optional<DataYaml> data_yaml_in(const fs::path& folder);

/// Where the folders and lists of `val` are on this machine.
std::vector<fs::path> find_val(const DataYaml& yaml);

/// The images that a .txt list names.
std::vector<fs::path> read_image_list(const fs::path& list, const DataYaml& yaml);

/// The folder of labels that goes with a folder of images.
fs::path label_folder_of(const fs::path& images);

}  // namespace besra
