#include "output_names.hpp"

#include "console.hpp"
#include "core/error.hpp"

namespace besra::cli {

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
