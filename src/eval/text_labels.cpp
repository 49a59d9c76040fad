#include "eval/text_labels.hpp"

#include <cmath>
#include <map>
#include <set>

#include "core/error.hpp"
#include "core/text.hpp"
#include "eval/categories.hpp"
#include "eval/class_order.hpp"
#include "eval/pairing.hpp"
#include "eval/yolo_rows.hpp"
#include "image/folder.hpp"

namespace besra {
namespace {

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
  Reader(const ClassOrder& order, const LabelContext& context)
      : yaml_(order.yaml), context_(context) {
    data_.files = order.files;
    const auto& names = yaml_.names.empty() ? context.class_names : yaml_.names;
    require(names.empty() || !names[0].empty(),
            "{}: has no name for class 0, from which YOLO's labels count", yaml_.file.string());
    for (const std::string& name : names) {
      by_id_.push_back(name.empty() ? -1 : add_category(name));
      next_id_ = std::ssize(by_id_);
    }
    data_.has_model_classes = yaml_.names.empty();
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
  const ClassOrder order =
      find_class_order(is_folder ? annotations : fs::absolute(annotations).parent_path(),
                       pairing.name_files, context.class_names);
  return Reader(order, context).read(std::move(pairing.pairs));
}

DataSet read_text_labels(const DataYaml& yaml, const fs::path& images,
                         const LabelContext& context) {
  Pairing pairing;
  std::vector<fs::path> lists;
  std::vector<fs::path> listed;
  for (const fs::path& place : images.empty() ? find_val(yaml) : std::vector{images}) {
    if (fs::is_directory(place)) {
      pairing.add(pair_folders(label_folder_of(place), place));
    } else if (looks_like_a_picture(place)) {
      listed.push_back(place);
    } else {
      lists.push_back(place);
      std::ranges::move(read_image_list(place, yaml), std::back_inserter(listed));
    }
  }
  pairing.add(pair_list(listed));
  std::vector<Pair> pairs;
  std::set<fs::path> seen;
  for (Pair& pair : pairing.pairs) {
    if (seen.insert(fs::absolute(pair.image).lexically_normal()).second)
      pairs.push_back(std::move(pair));
  }
  ClassOrder order = find_class_order(yaml, pairing.name_files, context.class_names);
  std::ranges::move(lists, std::back_inserter(order.files));
  return Reader(order, context).read(std::move(pairs));
}

}  // namespace besra
