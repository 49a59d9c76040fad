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
  std::vector<fs::path> name_files;  ///< What may list the classes, among the labels.

  void add(Pairing more);
};

/// Whether a folder's or a file's name starts with the word for a part of a set: val2017, test-dev.
bool names_a_split(const fs::path& name);

/// Every image below one folder, with its labels from below the other. Throws if a file of labels
/// fits no image or several, if an image has two, or if its labels seem to be elsewhere.
Pairing pair_folders(const fs::path& labels, const fs::path& images);

/// The one image below the folder that a file of labels is named after.
Pairing pair_file(const fs::path& labels, const fs::path& images);

/// Each image with the labels at its own place under 'labels', or else beside it. Throws
/// likewise.
Pairing pair_list(const std::vector<fs::path>& images);

}  // namespace besra
