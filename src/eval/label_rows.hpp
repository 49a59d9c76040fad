#pragma once

// The rows of YOLO's and DOTA's text labels.

#include <string>
#include <vector>

#include "core/file.hpp"

namespace besra {

struct LabelRow {
  int line = 0;
  /// For YOLO, the class and what follows it. For DOTA, the eight coordinates.
  std::vector<double> values;
  std::string name;  ///< DOTA's name of the class; empty for YOLO.
  bool difficult = false;
  bool ends_in_count = false;  ///< The last word is a whole number among others that are not.

  bool is_dota() const { return !name.empty(); }
};

/// Errors name the file and the line.
std::vector<LabelRow> read_label_rows(const fs::path& file);

/// Whether any line is such a row, as none of a list or a note is.
bool holds_label_rows(const fs::path& file);

}  // namespace besra
