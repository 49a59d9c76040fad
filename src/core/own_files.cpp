#include "core/own_files.hpp"

#include <sys/xattr.h>

#include <fstream>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/error.hpp"

namespace besra {
namespace {

constexpr const char* kAttribute = "user.besra.written";

fs::path list_of(const fs::path& path) { return path.parent_path() / ".besra-written"; }

/// The name counts too, or one empty file in a list would vouch for all.
std::string mark_of(const fs::path& path) {
  const Bytes content = map_file(path);
  const std::string name = path.filename().string();
  return fmt::format("{:016x}", XXH3_64bits_withSeed(content.span.data(), content.size(),
                                                     XXH3_64bits(name.data(), name.size())));
}

}  // namespace

void OwnFiles::add(const fs::path& path) {
  const std::string mark = mark_of(path);
  if (attributes_ && ::setxattr(path.c_str(), kAttribute, mark.data(), mark.size(), 0) == 0) return;
  // A mark that cannot be kept costs no more than an --overwrite.
  if (list_beside(path).insert(mark).second)
    std::ofstream(list_of(path), std::ios::app) << mark + '\n';
}

bool OwnFiles::contains(const fs::path& path) {
  std::array<char, 16> stored{};
  const bool has_attribute =
      ::getxattr(path.c_str(), kAttribute, stored.data(), stored.size()) == std::ssize(stored);
  const auto& list = list_beside(path);
  std::error_code ignored;
  if ((!has_attribute && list.empty()) || !fs::is_regular_file(path, ignored)) return false;
  const std::string mark = mark_of(path);
  return mark == std::string_view(stored.data(), stored.size()) || list.contains(mark);
}

std::set<std::string, std::less<>>& OwnFiles::list_beside(const fs::path& path) {
  const auto [entry, is_new] = lists_.try_emplace(list_of(path));
  if (is_new) {
    std::ifstream file(entry->first);
    for (std::string line; std::getline(file, line);) entry->second.insert(line);
  }
  return entry->second;
}

}  // namespace besra
