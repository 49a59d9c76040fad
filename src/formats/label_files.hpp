#pragma once

#include "core/file.hpp"
#include "detect/model.hpp"

namespace besra {

/// Reads class names in any of the forms of docs/labels.md. The lines that it gives go by the
/// file's own ids, with an empty one for an id that it skips. Errors start with `name`.
LabelFile parse_label_file(const std::string& name, const Bytes& bytes);

/// Reads a file of class names, or the one that a Darknet .data file names.
LabelFile read_label_file(const fs::path& path);

/// The same, for a model's `label_files`. Unless the names are required, a file that is there but
/// cannot be understood gives none, and a warning.
std::vector<LabelFile> read_given_labels(const fs::path& path, bool is_required);

/// Whether the name of a file beside `model` says that it holds class names.
bool is_named_as_labels(const fs::path& path, const fs::path& model);

/// Those files, and those that .data files name; or if there are none, a data set's.
std::vector<LabelFile> find_label_files(const fs::path& model);

/// Whether find_label_files() would look at this file beside a model of any name.
bool may_list_classes(const fs::path& path);

}  // namespace besra
