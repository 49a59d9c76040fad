#include "eval/file_tree.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"
#include "eval/folding.hpp"
#include "image/folder.hpp"

namespace besra {
namespace {

/// The whole of a path, and then without one more of its folders each time.
std::vector<std::string> tails_of(const fs::path& path) {
  std::vector<std::string> tails{path.lexically_normal().relative_path()};
  for (std::size_t slash = 0; (slash = tails.back().find('/')) != std::string::npos;)
    tails.push_back(tails.back().substr(slash + 1));
  return tails;
}

}  // namespace

fs::path portable_path(std::string_view text) {
  constexpr std::size_t kLongest = 4096;
  require(text.size() <= kLongest, "a path is longer than {} bytes", kLongest);
  std::string path(text);
  std::ranges::replace(path, '\\', '/');
  return path;
}

std::optional<fs::path> find_tail(const fs::path& folder, const fs::path& named, int least) {
  const std::vector<std::string> tails =
      tails_of(named.has_filename() ? named : named.parent_path());
  for (int i = 0; i + least <= std::ssize(tails); ++i) {
    std::error_code ignored;
    if (!tails[i].starts_with("..") && fs::exists(folder / tails[i], ignored))
      return folder / tails[i];
  }
  return std::nullopt;
}

fs::path ImageFinder::find(const std::string& name) {
  const fs::path named = portable_path(name).lexically_normal();
  std::error_code ignored;
  fs::path file = folder_ / named;
  // An archive from Windows may be unpacked with the backslashes in the files' names.
  if (!fs::is_regular_file(file, ignored))
    file = fs::is_regular_file(folder_ / name, ignored) ? folder_ / name : search(named);
  const fs::path& earlier = names_.emplace(file.lexically_normal(), named).first->second;
  require(earlier == named, "both {} and {} would be read from {}", printable(earlier.string()),
          printable(named.string()), file.string());
  return file;
}

fs::path ImageFinder::search(const std::string& name) {
  if (by_path_.empty()) {
    for (const fs::path& file : list_folder(folder_, true).files) {
      const auto tails = tails_of(folded(file.lexically_relative(folder_).string()));
      by_path_[tails[0]].push_back(file);
      for (const std::string& tail : tails) by_tail_[tail].push_back(file);
    }
  }
  // One path must end in the other: a file in a folder of another name is another picture.
  const std::vector<std::string> tails = tails_of(folded(name));
  const auto deeper = by_tail_.find(tails[0]);
  const std::vector<fs::path>* files = deeper != by_tail_.end() ? &deeper->second : nullptr;
  for (auto tail = tails.begin(); files == nullptr && tail != tails.end(); ++tail) {
    if (const auto found = by_path_.find(*tail); found != by_path_.end()) files = &found->second;
  }
  if (files == nullptr)
    fail(ErrorCode::kIo, "there is no image {} in {}", printable(name), folder_.string());
  require(files->size() == 1, "{} could be {} or {}", printable(name), files->front().string(),
          files->back().string());
  return files->front();
}

}  // namespace besra
