#pragma once

#include "core/file.hpp"
#include "detect/model.hpp"

namespace besra {

/// One class name a line. Errors start with `name`.
LabelFile parse_label_file(const std::string& name, const Bytes& bytes);

/// Reads a file with one class name a line, or the one that a Darknet .data file names.
LabelFile read_label_file(const fs::path& path);

/// The .names, .data and labels.txt files beside `model`, and any .txt or .labels file of its stem.
std::vector<LabelFile> find_label_files(const fs::path& model);

}  // namespace besra
