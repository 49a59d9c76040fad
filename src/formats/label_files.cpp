#include "formats/label_files.hpp"

#include <algorithm>
#include <optional>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "formats/file_kind.hpp"

namespace besra {
namespace {

constexpr std::size_t kMostNames = 1'000'000;

/// The value of `names = ...` in a Darknet .data file.
std::optional<fs::path> names_entry(std::string_view text) {
  for (const std::string_view line : split_lines(text)) {
    const std::size_t equals = line.find('=');
    if (equals == std::string_view::npos || lowercase(trim(line.substr(0, equals))) != "names") {
      continue;
    }
    std::string value(trim(line.substr(equals + 1)));
    std::ranges::replace(value, '\\', '/');
    return value;
  }
  return std::nullopt;
}

/// A .data file's paths start wherever Darknet was run, so each tail of one is tried in `folder`.
std::optional<fs::path> find_within(const fs::path& folder, const fs::path& named) {
  const std::vector<fs::path> parts(named.begin(), named.end());
  std::optional<fs::path> longest;
  fs::path tail;
  for (auto part = parts.rbegin(); part != parts.rend() && *part != ".." && *part != "/"; ++part) {
    tail = tail.empty() ? *part : *part / tail;
    std::error_code ignored;
    if (fs::is_regular_file(folder / tail, ignored)) longest = folder / tail;
  }
  return longest;
}

LabelFile read_names(const fs::path& path) {
  return parse_label_file(path.string(), map_file(path));
}

/// The file of names that `path` is or leads to, if it may belong to a model called `stem`.
std::optional<fs::path> names_file_for(const fs::path& path, const fs::path& stem) {
  const std::string extension = lowercase(path.extension().string());
  const std::string name = lowercase(path.filename().string());
  if (extension == ".names" || name == "labels.txt" || name == "labelmap.txt") return path;
  if (path.stem() == stem && (extension == ".txt" || extension == ".labels")) return path;
  if (extension != ".data") return std::nullopt;
  // ONNX's external weights go by this extension too, so only the start is looked at.
  const Bytes bytes = map_file(path);
  const std::optional<fs::path> named = names_entry(bytes.text().substr(0, 4096));
  return named ? find_within(path.parent_path(), *named) : std::nullopt;
}

}  // namespace

LabelFile parse_label_file(const std::string& name, const Bytes& bytes) {
  return with_context(name, [&] {
    refuse_placeholder(bytes);
    LabelFile file{.path = name};
    for (const std::string_view line : split_lines(as_text(bytes))) {
      require(file.lines.size() < kMostNames, ErrorCode::kLimitExceeded,
              "is past the limit of {} class names", kMostNames);
      file.lines.emplace_back(trim(line));
    }
    while (!file.lines.empty() && file.lines.back().empty()) file.lines.pop_back();
    require(!file.lines.empty(), "holds no class names");
    return file;
  });
}

LabelFile read_label_file(const fs::path& path) {
  std::optional<fs::path> names = path;
  if (const std::optional<fs::path> named = names_entry(read_text(path))) {
    names = find_within(path.parent_path(), *named);
    if (!names) names = find_within(path.parent_path() / "..", *named);
    if (!names && fs::exists(*named)) names = named;
    require(names.has_value(), ErrorCode::kIo, "{}: cannot find the file that it names, {}",
            path.string(), named->string());
  }
  LabelFile file = read_names(*names);
  file.origin = LabelFile::Origin::kGiven;
  return file;
}

std::vector<LabelFile> find_label_files(const fs::path& model) {
  std::vector<fs::path> paths;
  std::error_code ignored;  // A folder that cannot be listed has no labels to offer.
  const fs::path folder = model.parent_path();
  for (const auto& entry : fs::directory_iterator(folder.empty() ? "." : folder, ignored)) {
    if (entry.is_regular_file(ignored)) paths.push_back(folder / entry.path().filename());
  }
  std::ranges::sort(paths);

  std::vector<LabelFile> files;
  for (const fs::path& path : paths) {
    try {
      const std::optional<fs::path> names = names_file_for(path, model.stem());
      if (!names) continue;
      files.push_back(read_names(*names));
      if (path.stem() == model.stem()) files.back().origin = LabelFile::Origin::kSameStem;
    } catch (const Error& error) {
      warn("labels not used: {}", error.what());
    }
  }
  return files;
}

}  // namespace besra
