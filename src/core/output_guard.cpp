#include "core/output_guard.hpp"

#include <sys/stat.h>

#include "core/error.hpp"

namespace besra {

void OutputGuard::protect(std::span<const fs::path> inputs) {
  for (const fs::path& input : inputs) {
    if (struct stat file{}; ::stat(input.c_str(), &file) == 0)
      inputs_.emplace(file.st_dev, file.st_ino);
  }
}

bool OutputGuard::is_input(const fs::path& path) const {
  struct stat file{};
  return ::stat(path.c_str(), &file) == 0 && inputs_.contains({file.st_dev, file.st_ino});
}

void OutputGuard::check(const fs::path& output, const IsOfKind& is_of_kind) {
  std::error_code ignored;  // Writing it will say what is wrong.
  const fs::file_status status = fs::status(output, ignored);
  if (!fs::exists(status)) return;
  require(!is_input(output), ErrorCode::kInvalidArgument,
          "{}: is an input too, which not even --overwrite replaces; give the output another name",
          output.string());
  require(fs::is_regular_file(status), ErrorCode::kIo, "{}: cannot write: it is {}",
          output.string(), fs::is_directory(status) ? "a folder" : "not a regular file");
  require(overwrite_ || is_marked(output) || (is_of_kind && is_of_kind(map_file(output))),
          ErrorCode::kIo,
          "{}: would be replaced, and may hold your own work. Put the output elsewhere, or give "
          "--overwrite",
          output.string());
}

}  // namespace besra
