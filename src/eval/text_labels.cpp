#include "eval/text_labels.hpp"

#include <cmath>
#include <map>
#include <set>

#include "core/error.hpp"
#include "core/text.hpp"
#include "eval/categories.hpp"
#include "eval/pairing.hpp"
#include "eval/yolo_rows.hpp"
#include "formats/label_files.hpp"
#include "image/folder.hpp"

namespace besra {
namespace {

bool is_part_of_a_set(const fs::path& folder) {
  static const std::set<std::string> names = {"labels", "labeltxt",   "train", "val",
                                              "valid",  "validation", "test"};
  return names.contains(lowercase(folder.filename().string()));
}

bool leads_into(const DataYaml& yaml, const fs::path& folder) {
  return std::ranges::any_of(yaml.splits, [&](const fs::path& split) {
    const fs::path whole = yaml.root / split;
    return std::ranges::count(whole, folder.filename()) > 0;
  });
}

/// Adds the nearest list of classes above a folder of labels to `name_files`, and gives the nearest
/// data.yaml. One further up than the next folder may be another data set's, unless the way down
/// from it shows otherwise.
std::optional<DataYaml> look_above(const fs::path& labels, std::vector<fs::path>& name_files) {
  constexpr int kMostLevels = 5;
  fs::path folder = (fs::absolute(labels) / "").lexically_normal().parent_path();
  fs::path below;
  for (int level = 0; level < kMostLevels && folder != below; ++level) {
    const bool is_near = level <= 1 || is_part_of_a_set(below);
    std::error_code ignored;
    if (is_near && name_files.empty()) {
      for (const auto& entry : fs::directory_iterator(folder, ignored)) {
        if (is_class_list(entry.path())) name_files.push_back(entry.path());
      }
    }
    try {
      std::optional<DataYaml> yaml = data_yaml_in(folder);
      if (yaml && (is_near || leads_into(*yaml, below))) return yaml;
    } catch (const Error&) {
      if (is_near) throw;
    }
    below = std::exchange(folder, folder.parent_path());
  }
  return std::nullopt;
}

/// An image's place may recur in another folder of `val`, or with another extension.
void make_ids_unique(std::vector<Pair>& pairs) {
  std::map<std::string, int> counts;
  for (const Pair& pair : pairs) ++counts[pair.id];
  for (Pair& pair : pairs) {
    if (counts[pair.id] > 1)
      pair.id = pair.image.lexically_normal().lexically_proximate(fs::current_path());
  }
}

class Reader {
 public:
  Reader(const DataYaml& yaml, const LabelContext& context) : yaml_(yaml), context_(context) {
    const auto& names = yaml.names.empty() ? context.class_names : yaml.names;
    require(names.empty() || !names[0].empty(),
            "{}: has no name for class 0, from which YOLO's labels count", yaml.file.string());
    for (const std::string& name : names) {
      by_id_.push_back(name.empty() ? -1 : add_category(name));
      next_id_ = std::ssize(by_id_);
    }
    data_.has_model_classes = yaml.names.empty();
  }

  DataSet read(std::vector<Pair> pairs) && {
    make_ids_unique(pairs);
    std::vector<std::vector<LabelRow>> files(pairs.size());
    std::vector<const LabelRow*> yolo_rows;
    for (std::size_t i = 0; i < pairs.size(); ++i) {
      if (pairs[i].labels.empty()) continue;
      data_.files.push_back(pairs[i].labels);
      files[i] = read_label_rows(pairs[i].labels);
      for (const LabelRow& row : files[i]) {
        if (!row.is_dota()) yolo_rows.push_back(&row);
      }
    }
    const YoloRows yolo(yolo_rows, yaml_.keypoints, context_.keypoints);
    for (std::size_t i = 0; i < pairs.size(); ++i) {
      Sample& sample = data_.samples.emplace_back(Sample{pairs[i].id, pairs[i].image});
      for (const LabelRow& row : std::exchange(files[i], {})) {
        with_context(fmt::format("{}: line {}", pairs[i].labels.string(), row.line), [&] {
          require(sample.objects.empty() || sample.relative != row.is_dota(),
                  "mixes YOLO's and DOTA's lines");
          sample.relative = !row.is_dota();
          sample.objects.push_back(row.is_dota() ? read_dota(row) : read_yolo(row, yolo));
        });
      }
    }
    // DOTA's rows name their classes, which may all be others than the model's.
    if (data_.has_model_classes && data_.categories.size() > by_id_.size()) {
      const std::vector<bool> is_used = used_categories(data_);
      require(std::count(is_used.begin(), is_used.begin() + std::ssize(by_id_), true) > 0,
              "no class of the model has the name of a category, such as '{}': give the model its "
              "classes' names with --labels",
              printable(data_.categories.back().name));
    }
    return std::move(data_);
  }

 private:
  int add_category(const std::string& name) {
    const auto index = static_cast<int>(data_.categories.size());
    data_.categories.push_back({next_id_++, name});
    by_name_.emplace(name, index);
    by_comparable_.emplace(comparable(name), index);
    return index;
  }

  Object read_yolo(const LabelRow& row, const YoloRows& yolo) const {
    const double id = row.values[0];
    require(id == std::floor(id) && id >= 0 && id < std::ssize(by_id_) &&
                by_id_[static_cast<int>(id)] >= 0,
            "there is no class {} among the {} of {}, counted from 0", id, by_id_.size(),
            yaml_.names.empty() ? "the model" : yaml_.file.string());
    Object object = yolo.read(row);
    object.category = by_id_[static_cast<int>(id)];
    for (std::size_t i = 0; i < object.landmarks.size() && i < yaml_.sigmas.size(); ++i)
      object.landmarks[i].sigma = yaml_.sigmas[i];
    return object;
  }

  Object read_dota(const LabelRow& row) {
    Object object = polygon_object(row.values);
    object.ignored = row.difficult;
    if (const auto same = by_name_.find(row.name); same != by_name_.end()) {
      object.category = same->second;
    } else {
      const auto alike = by_comparable_.find(comparable(row.name));
      object.category = alike != by_comparable_.end() ? alike->second : add_category(row.name);
    }
    return object;
  }

  const DataYaml& yaml_;
  const LabelContext& context_;
  DataSet data_;
  std::vector<int> by_id_;  ///< The category of each class id of the rows, or -1.
  std::int64_t next_id_ = 0;
  std::map<std::string, int> by_name_;
  std::map<std::string, int> by_comparable_;
};

}  // namespace

DataSet read_text_labels(const fs::path& annotations, const fs::path& images,
                         const LabelContext& context) {
  const bool is_folder = fs::is_directory(annotations);
  Pairing pairing = is_folder ? pair_folders(annotations, images) : pair_file(annotations, images);
  DataYaml yaml = look_above(is_folder ? annotations : fs::absolute(annotations).parent_path(),
                             pairing.name_files)
                      .value_or(DataYaml{});
  std::vector<fs::path> files = pairing.name_files;
  if (!yaml.file.empty()) files.push_back(yaml.file);
  for (const fs::path& file : pairing.name_files) {
    std::vector<std::string> names = read_label_file(file).lines;
    require(yaml.names.empty() || std::ranges::equal(names, yaml.names, {}, comparable, comparable),
            "{} and {} list other classes: remove the one that is out of date", yaml.file.string(),
            file.string());
    yaml.file = file;
    yaml.names = std::move(names);
  }
  DataSet data = Reader(yaml, context).read(std::move(pairing.pairs));
  std::ranges::copy(files, std::back_inserter(data.files));
  return data;
}

DataSet read_text_labels(const DataYaml& yaml, const fs::path& images,
                         const LabelContext& context) {
  std::vector<fs::path> files{yaml.file};
  std::vector<Pair> pairs;
  std::set<fs::path> seen;
  for (const fs::path& place : images.empty() ? find_val(yaml) : std::vector{images}) {
    Pairing pairing;
    if (fs::is_directory(place)) {
      pairing = pair_folders(label_folder_of(place), place);
    } else if (looks_like_a_picture(place)) {
      pairing = pair_list({place});
    } else {
      files.push_back(place);
      pairing = pair_list(read_image_list(place, yaml));
    }
    for (Pair& pair : pairing.pairs) {
      if (seen.insert(fs::absolute(pair.image).lexically_normal()).second)
        pairs.push_back(std::move(pair));
    }
  }
  DataSet data = Reader(yaml, context).read(std::move(pairs));
  std::ranges::copy(files, std::back_inserter(data.files));
  return data;
}

}  // namespace besra
