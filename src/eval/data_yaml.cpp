#include "eval/data_yaml.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/numbers.hpp"
#include "eval/file_tree.hpp"
#include "formats/documents.hpp"
#include "formats/labels/names.hpp"

namespace besra {
namespace {

using nlohmann::json;

/// The texts under a key that has one, or a list of them.
std::vector<std::string> texts_of(const json& document, const char* key) {
  std::vector<std::string> texts;
  if (!document.contains(key)) return texts;
  for (const json& item : document[key]) {
    require(item.is_string(), "'{}' must be a value or a list of values", key);
    if (!item.get_ref<const std::string&>().empty()) texts.push_back(item);
  }
  return texts;
}

std::vector<fs::path> paths_of(const json& document, const char* key) {
  std::vector<fs::path> paths;
  for (const std::string& text : texts_of(document, key)) paths.push_back(portable_path(text));
  return paths;
}

void read_keypoints(const json& document, DataYaml& yaml) {
  constexpr int kMostKeypoints = 100'000;
  const std::vector<std::string> shape = texts_of(document, "kpt_shape");
  if (shape.empty()) return;
  const KeypointShape keypoints = with_context("kpt_shape", [&] {
    require(shape.size() == 2, "must be the count of keypoints, and 2 or 3");
    return KeypointShape{parse_number(shape[0], 1, kMostKeypoints), parse_number(shape[1], 2, 3)};
  });
  yaml.keypoints = keypoints;
  with_context("kpt_oks_sigmas", [&] {
    for (const std::string& text : texts_of(document, "kpt_oks_sigmas"))
      yaml.sigmas.push_back(parse_number(text, 1e-9, 1e9));
    require(yaml.sigmas.empty() || std::ssize(yaml.sigmas) == keypoints.count,
            "must have a number for each of the {} keypoints", keypoints.count);
  });
}

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

fs::path folder_of(const fs::path& file) {
  return file.has_parent_path() ? file.parent_path() : ".";
}

std::optional<fs::path> find_in(const fs::path& root, const fs::path& named) {
  if (is_there(root / named)) return root / named;
  // Roboflow writes ../valid/images for the folder valid/images beside the file.
  const std::string& text = named.native();
  if (text.starts_with("../") && is_there(root / text.substr(3))) return root / text.substr(3);
  return std::nullopt;
}

fs::path find_split(const DataYaml& yaml, const fs::path& named) {
  const fs::path beside = folder_of(yaml.file);
  // Ultralytics starts `path` where it runs, and YOLOv5 in its own folder. People mean the file's.
  const auto from_file = find_in(beside / yaml.root, named);
  const auto from_here = yaml.root.empty() ? from_file : find_in(yaml.root, named);
  if (from_file && from_here && !fs::equivalent(*from_file, *from_here)) {
    fail(ErrorCode::kInvalidData, "'val' could be {} or {}: make 'path' absolute",
         from_file->string(), from_here->string());
  }
  if (from_file) return *from_file;
  if (from_here) return *from_here;
  // Then Ultralytics' folder of data sets, and the file's own, for a set that has been moved.
  std::vector<fs::path> roots{beside};
  if (!yaml.root.empty())
    roots = {beside / "datasets" / yaml.root, beside / "../datasets" / yaml.root,
             "datasets" / yaml.root, "../datasets" / yaml.root, beside};
  for (const fs::path& root : roots) {
    if (const auto found = find_in(root, named)) return *found;
  }
  // The last part alone could be any split's 'images'.
  const fs::path last = (named / "").parent_path().filename();
  if (const auto found = find_tail(beside, named, last == "images" ? 2 : 1)) return *found;
  if (yaml.root.empty() && is_there(named)) return named;
  fail(ErrorCode::kIo, "cannot find 'val', {}: mend 'path', or name the folder with --images",
       printable((yaml.root / named).string()));
}

/// Other YAML files lie about too, such as a training run's, and need not even be readable.
bool describes_a_data_set(const fs::path& file) {
  try {
    const json document = parse_yaml(read_text(file));
    return document.contains("names") &&
           std::ranges::any_of(std::array{"nc", "path", "train", "val"},
                               [&](const char* key) { return document.contains(key); });
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

bool is_yaml_file(const fs::path& path) {
  const std::string extension = lowercase(path.extension().string());
  return extension == ".yaml" || extension == ".yml";
}

DataYaml read_data_yaml(const fs::path& file) {
  const std::string text = read_text(file);
  return with_context(file.string(), [&] {
    const json document = parse_yaml(text);
    require(document.contains("names") || document.contains("nc"),
            "is not a data.yaml: it has no 'names'");
    DataYaml yaml{file};
    if (document.contains("names") && !document["names"].is_null()) {
      require(document["names"].is_structured(), "'names' must be a list, or ids with their names");
      yaml.names = labels::names_in_document(document);
    }
    read_keypoints(document, yaml);
    for (const fs::path& root : paths_of(document, "path")) yaml.root = root;
    for (const char* key : {"val", "validation", "valid"}) {
      if (yaml.val.empty()) yaml.val = paths_of(document, key);
    }
    yaml.splits = yaml.val;
    for (const char* key : {"train", "test"})
      std::ranges::copy(paths_of(document, key), std::back_inserter(yaml.splits));
    return yaml;
  });
}

std::optional<DataYaml> data_yaml_in(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code ignored;  // A folder that cannot be listed has nothing to offer.
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    if (is_yaml_file(entry.path()) && entry.is_regular_file(ignored)) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  for (const fs::path& file : files) {
    const std::string stem = lowercase(file.stem().string());
    if (stem == "data" || stem == "dataset") return read_data_yaml(file);
  }
  std::optional<DataYaml> found;
  for (const fs::path& file : files) {
    if (!describes_a_data_set(file)) continue;
    DataYaml yaml = read_data_yaml(file);
    if (!found) found = yaml;
    require(found->names == yaml.names,
            "{} and {} list other classes: give the right one as --annotations",
            found->file.string(), file.string());
  }
  return found;
}

std::vector<fs::path> find_val(const DataYaml& yaml) {
  return with_context(yaml.file.string(), [&] {
    require(!yaml.val.empty(), "has no 'val': name the folder of images with --images");
    std::vector<fs::path> places;
    places.reserve(yaml.val.size());
    for (const fs::path& named : yaml.val) places.push_back(find_split(yaml, named));
    return places;
  });
}

std::vector<fs::path> read_image_list(const fs::path& list, const DataYaml& yaml) {
  const std::string text = read_text(list);
  std::vector<fs::path> images;
  int number = 0;
  for (const std::string_view line : split_lines(text)) {
    ++number;
    if (trim(line).empty()) continue;
    images.push_back(with_context(fmt::format("{}: line {}", list.string(), number), [&] {
      fs::path named = portable_path(trim(line));
      const fs::path folders[] = {folder_of(list), folder_of(yaml.file) / yaml.root,
                                  folder_of(yaml.file)};
      for (const fs::path& folder : folders) {
        if (is_there(folder / named)) return folder / named;
      }
      if (is_there(named)) return named;
      for (const fs::path& folder : folders) {
        if (auto found = find_tail(folder, named, 2)) return *std::move(found);
      }
      fail(ErrorCode::kIo, "there is no image {}", printable(named.string()));
    }));
  }
  require(!images.empty(), "{}: this list names no images", list.string());
  return images;
}

fs::path label_folder_of(const fs::path& images) {
  for (const fs::path& whole : {images, fs::absolute(images), fs::weakly_canonical(images)}) {
    std::string text = (whole / "").string();
    text.insert(0, "/");
    const std::size_t at = text.rfind("/images/");
    if (at == std::string::npos) continue;
    const fs::path labels = text.replace(at, 8, "/labels/").substr(1);
    // Not if 'images' is above the set, or left again by '..'.
    if (is_there(labels) && !fs::equivalent(labels, images)) return labels;
  }
  return images;
}

}  // namespace besra
