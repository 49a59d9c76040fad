#include "image/image_files.hpp"

#include <algorithm>
#include <set>

#include "core/error.hpp"
#include "core/text.hpp"
#include "core/thread_pool.hpp"

namespace besra {

bool looks_like_a_picture(const fs::path& path) {
  static const std::set<std::string> extensions = {".jpg",  ".jpeg", ".jpe", ".jfif", ".png",
                                                   ".webp", ".bmp",  ".tif", ".tiff"};
  return !path.filename().string().starts_with('.') &&
         extensions.contains(lowercase(path.extension().string()));
}

std::vector<fs::path> list_images(const fs::path& input) {
  return with_context(input.string(), [&]() -> std::vector<fs::path> {
    if (!fs::is_directory(input)) return {input};
    std::vector<fs::path> paths;
    for (const fs::directory_entry& entry : fs::directory_iterator(input)) {
      if (looks_like_a_picture(entry.path()) && !entry.is_directory())
        paths.push_back(entry.path());
    }
    require(!paths.empty(), "this folder holds no JPEG, PNG, WebP, BMP or TIFF files");
    std::ranges::sort(paths);
    return paths;
  });
}

ReadAhead::ReadAhead(const std::vector<fs::path>& paths, std::size_t depth)
    : paths_(paths), depth_(std::max<std::size_t>(depth, available_cores() / 2)) {}

Image ReadAhead::next() {
  while (started_ < paths_.size() && pending_.size() <= depth_) {
    pending_.push_back(std::async(std::launch::async, read_image, paths_[started_++]));
  }
  std::future<Image> first = std::move(pending_.front());
  pending_.pop_front();
  return first.get();
}

}  // namespace besra
