#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace besra::tflite {

struct PackedFile {
  std::string name;
  std::string content;
};

/// The files of the ZIP archive that `file` ends in; none if it does not.
std::vector<PackedFile> packed_files(std::string_view file);

}  // namespace besra::tflite
