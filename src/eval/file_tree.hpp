#pragma once

// Finding the files that a data set names, on another machine than it was made on.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/file.hpp"

namespace besra {

/// With slashes for Windows' backslashes.
fs::path portable_path(std::string_view text);

/// The longest tail of `named`, of at least `least` parts, that is in `folder`.
std::optional<fs::path> find_tail(const fs::path& folder, const fs::path& named, int least);

/// The images of a folder, by the names that labelling tools have for them.
class ImageFinder {
 public:
  explicit ImageFinder(fs::path folder) : folder_(std::move(folder)) {}

  /// Throws if no file is meant, if several could be, or if another name has led to the same one.
  fs::path find(const std::string& name);

 private:
  fs::path search(const std::string& name);

  fs::path folder_;
  /// By each tail of their folded paths. It is filled when first needed.
  std::map<std::string, std::vector<fs::path>> by_tail_;
  std::map<std::string, std::vector<fs::path>> by_path_;
  std::map<fs::path, fs::path> names_;
};

}  // namespace besra
