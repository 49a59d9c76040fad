#pragma once

// Which text file has the labels of which image.

#include <string>
#include <vector>

#include "core/file.hpp"

namespace besra {

struct Pair {
  fs::path image;
  fs::path labels;  ///< Empty if the image shows nothing.
  std::string id;
};

struct Pairing {
  std::vector<Pair> pairs;
  std::vector<fs::path> name_files;  ///< Each classes.txt, or its like, among the labels.
};

/// Whether the file's name is one that labelling tools give to their list of classes.
bool is_class_list(const fs::path& file);

/// Every image below one folder, with its labels from below the other. Throws if a file of labels
/// fits no image or several, or an image has two.
Pairing pair_folders(const fs::path& labels, const fs::path& images);

/// The one image below the folder that a file of labels is named after.
Pairing pair_file(const fs::path& labels, const fs::path& images);

/// Each image with the labels at its own place under 'labels', or else beside it.
Pairing pair_list(const std::vector<fs::path>& images);

}  // namespace besra
