#include "image_files.hpp"

#include "console.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace besra::cli {
namespace {

bool looks_like_a_picture(const fs::path& path) {
  static const std::set<std::string> extensions = {".jpg",  ".jpeg", ".jpe", ".jfif", ".png",
                                                   ".webp", ".bmp",  ".tif", ".tiff"};
  return !path.filename().string().starts_with('.') &&
         extensions.contains(lowercase(path.extension().string()));
}

}  // namespace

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

OutputNames::OutputNames(fs::path folder, const std::vector<fs::path>& inputs)
    : folder_(std::move(folder)) {
  if (folder_.empty()) return;
  make_folder(folder_);
  for (const fs::path& input : inputs) {
    std::error_code missing;
    for (const fs::path& path : {fs::absolute(input, missing), fs::canonical(input, missing)}) {
      if (fs::equivalent(path.parent_path(), folder_, missing)) taken_.insert(path.filename());
    }
  }
}

fs::path OutputNames::next(const fs::path& source, const std::string& extension) {
  const std::string stem = source.stem().string();
  fs::path name = stem + extension;
  for (int number = 2; !taken_.insert(name).second; ++number) {
    name = fmt::format("{}-{}{}", stem, number, extension);
  }
  return folder_ / name;
}

}  // namespace besra::cli
