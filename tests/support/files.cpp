#include "support/files.hpp"

#include <cstdlib>

#include "core/error.hpp"

namespace besra::test {

TempFolder::TempFolder() {
  std::string pattern = fs::temp_directory_path() / "besra-test-XXXXXX";
  require(::mkdtemp(pattern.data()) != nullptr, ErrorCode::kIo, "cannot make {}", pattern);
  path_ = pattern;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TempFolder::write(const fs::path& name, std::string_view content) const {
  fs::path file = path_ / name;
  fs::create_directories(file.parent_path());
  write_file(file, bytes_of(content));
  return file;
}

fs::path source_folder() { return BESRA_SOURCE_DIR; }

fs::path shared_folder() {
  const char* chosen = std::getenv("BESRA_SHARED");
  return chosen != nullptr ? fs::path(chosen) : source_folder().parent_path() / "shared";
}

}  // namespace besra::test
