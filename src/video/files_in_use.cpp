#include "video/files_in_use.hpp"

#include <mutex>

#include "core/error.hpp"

namespace besra::video {
namespace {

struct Readers {
  std::mutex mutex;
  std::set<const OutputGuard*> guards;
};

Readers& readers() {
  static auto* const all = new Readers;  // A reader may outlive the static objects.
  return *all;
}

}  // namespace

FilesInUse::FilesInUse(const std::vector<std::string>& locations) {
  guard_.protect(std::vector<fs::path>(locations.begin(), locations.end()));
  const std::lock_guard lock(readers().mutex);
  readers().guards.insert(&guard_);
}

FilesInUse::~FilesInUse() {
  const std::lock_guard lock(readers().mutex);
  readers().guards.erase(&guard_);
}

void FilesInUse::check(const fs::path& output) {
  const std::lock_guard lock(readers().mutex);
  for (const OutputGuard* guard : readers().guards) {
    require(!guard->is_input(output), ErrorCode::kInvalidArgument,
            "{}: is being read; give the output another name", output.string());
  }
}

}  // namespace besra::video
