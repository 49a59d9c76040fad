#pragma once

#include "core/output_guard.hpp"

namespace besra::video {

/// The files of one reader, which no writer of the process may replace while this lives.
class FilesInUse {
 public:
  explicit FilesInUse(const std::vector<std::string>& locations);
  FilesInUse(const FilesInUse&) = delete;
  FilesInUse& operator=(const FilesInUse&) = delete;
  ~FilesInUse();

  /// Throws if `output` is a file of any reader.
  static void check(const fs::path& output);

 private:
  OutputGuard guard_;
};

}  // namespace besra::video
