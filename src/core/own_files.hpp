#pragma once

// Telling the files that Besra wrote from the user's, where their content does not show it.

#include <map>
#include <set>

#include "core/file.hpp"

namespace besra {

/// A file's mark is a hash of its content, so it no longer holds once the user has edited the file.
/// It is kept in an extended attribute, or else in a hidden list in the file's folder.
class OwnFiles {
 public:
  /// Without `attributes`, it does as on a file system that has none.
  explicit OwnFiles(bool attributes = true) : attributes_(attributes) {}

  /// Marks a file that Besra has just written.
  void add(const fs::path& path);
  bool contains(const fs::path& path);

 private:
  std::set<std::string, std::less<>>& list_beside(const fs::path& path);

  bool attributes_;
  std::map<fs::path, std::set<std::string, std::less<>>> lists_;
};

}  // namespace besra
