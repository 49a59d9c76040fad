#pragma once

#include <string_view>

#include "core/file.hpp"

namespace besra::test {

/// A new empty folder, removed with all its content at the end.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  const fs::path& path() const { return path_; }
  fs::path operator/(const fs::path& name) const { return path_ / name; }
  /// Writes a file, making the folders above it, and returns its path.
  fs::path write(const fs::path& name, std::string_view content) const;

 private:
  fs::path path_;
};

fs::path source_folder();

/// Real models and photos that the project may not ship: $BESRA_SHARED, else ../shared.
fs::path shared_folder();

}  // namespace besra::test

#define BESRA_SKIP_WITHOUT_SHARED()                               \
  if (!::std::filesystem::exists(::besra::test::shared_folder())) \
  GTEST_SKIP() << "needs the real models and photos in " << ::besra::test::shared_folder()
