#pragma once

#include <set>
#include <string>
#include <vector>

#include "core/file.hpp"

namespace besra::cli {

/// Names the files that are made from images, so that none replaces another or an input.
class OutputNames {
 public:
  OutputNames(fs::path folder, const std::vector<fs::path>& inputs);
  /// The source's stem with `extension`, and a number if that is taken.
  fs::path next(const fs::path& source, const std::string& extension);

 private:
  fs::path folder_;
  std::set<fs::path> taken_;
};

}  // namespace besra::cli
