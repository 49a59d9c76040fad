#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"
#include "formats/darknet/darknet.hpp"

namespace besra {
namespace {

using Extensions = std::initializer_list<std::string_view>;

std::vector<fs::path> files_beside(const fs::path& path, Extensions extensions) {
  std::vector<fs::path> found;
  std::error_code ignored;
  const fs::path folder = path.parent_path();
  for (const auto& entry : fs::directory_iterator(folder.empty() ? "." : folder, ignored)) {
    if (std::ranges::count(extensions, lowercase(entry.path().extension().string())) > 0) {
      found.push_back(folder / entry.path().filename());
    }
  }
  std::ranges::sort(found);
  return found;
}

/// Training saves NAME.cfg's weights as NAME_best, NAME_final, NAME_last and NAME_1000.
bool is_snapshot_of(const fs::path& weights, const fs::path& cfg) {
  const std::string stem = weights.stem().string();
  const std::string prefix = cfg.stem().string() + '_';
  if (!stem.starts_with(prefix)) return false;
  const std::string_view rest = std::string_view(stem).substr(prefix.size());
  return rest == "best" || rest == "final" || rest == "last" || rest == "ema" ||
         rest.find_first_not_of("0123456789") == std::string_view::npos;
}

/// The file of the same stem, else the only snapshot. Any other pairing would be a guess, which the
/// size check cannot always catch.
fs::path partner_of(const fs::path& path, Extensions extensions, std::string_view advice) {
  const std::vector<fs::path> files = files_beside(path, extensions);
  std::vector<fs::path> matches;
  std::ranges::copy_if(files, std::back_inserter(matches),
                       [&](const fs::path& file) { return file.stem() == path.stem(); });
  if (matches.empty()) {
    std::ranges::copy_if(files, std::back_inserter(matches), [&](const fs::path& file) {
      return is_snapshot_of(file, path) || is_snapshot_of(path, file);
    });
  }
  if (matches.size() == 1) return matches[0];
  std::string names;
  for (const fs::path& file : matches.empty() ? files : matches) {
    if (names.size() < 300) names += (names.empty() ? "" : ", ") + file.filename().string();
  }
  require(matches.empty(), ErrorCode::kIo, "{}: could go with any of {}. {}", path.string(), names,
          advice);
  fail(ErrorCode::kIo, "{}: there is no {}{} beside it{}. {}", path.string(), path.stem().string(),
       *extensions.begin(), names.empty() ? "" : ", only " + names, advice);
}

}  // namespace

DarknetFiles find_darknet_files(fs::path cfg, fs::path weights) {
  if (cfg.empty()) {
    cfg = partner_of(weights, {".cfg"},
                     "Weights need their cfg: name that as the model, and these with --weights");
  } else if (weights.empty()) {
    weights = partner_of(cfg, {".weights", ".wts"}, "Name the weights with --weights");
  }
  return {map_file(cfg), map_file(weights), cfg.string(), weights.string()};
}

}  // namespace besra
