#include "eval/class_order.hpp"

#include <algorithm>
#include <set>

#include "core/error.hpp"
#include "core/text.hpp"
#include "eval/categories.hpp"
#include "eval/label_rows.hpp"
#include "eval/pairing.hpp"
#include "formats/label_files.hpp"

namespace besra {
namespace {

using Names = std::vector<std::string>;
using Paths = std::vector<fs::path>;

/// Labelling tools write these for a data set. A labels.txt may as well be a model's.
bool is_a_sets_own(const fs::path& file) {
  static const std::set<std::string> names = {"classes.txt", "classes.names", "obj.names",
                                              "_darknet.labels"};
  return names.contains(lowercase(file.filename().string()));
}

bool is_part_of_a_set(const fs::path& folder) {
  const std::string name = lowercase(folder.filename().string());
  return name == "labels" || name == "labeltxt" || names_a_split(name);
}

bool leads_into(const DataYaml& yaml, const fs::path& folder) {
  return std::ranges::any_of(yaml.splits, [&](const fs::path& split) {
    const fs::path whole = yaml.root / split;
    return std::ranges::count(whole, folder.filename()) > 0;
  });
}

Paths name_files_in(const fs::path& folder) {
  Paths files;
  std::error_code ignored;  // A folder that cannot be listed has nothing to offer.
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.is_regular_file(ignored) && may_list_classes(entry.path()))
      files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

/// Adds the files of names in each near folder above the labels to `levels`, and gives the nearest
/// data.yaml. One further up than the next folder may be another data set's, unless the way down
/// from it shows otherwise.
std::optional<DataYaml> look_above(const fs::path& labels, std::vector<Paths>& levels) {
  constexpr int kMostLevels = 5;
  fs::path folder = (fs::absolute(labels) / "").lexically_normal().parent_path();
  fs::path below;
  for (int level = 0; level < kMostLevels && folder != below; ++level) {
    const bool is_near = level <= 1 || is_part_of_a_set(below);
    if (is_near) levels.push_back(name_files_in(folder));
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

void adopt(const LabelFile& list, ClassOrder& order) {
  DataYaml& yaml = order.yaml;
  require(
      yaml.names.empty() || std::ranges::equal(list.lines, yaml.names, {}, comparable, comparable),
      "{} and {} list other classes: remove the one that is out of date", yaml.file.string(),
      list.path);
  yaml.file = list.path;
  yaml.names = list.lines;
  order.files.emplace_back(list.path);
}

/// A val_labels.csv, a picture's rows, or a table that repeats its names, holds objects instead.
std::optional<LabelFile> read_if_classes(const fs::path& file) {
  const std::string stem = lowercase(file.stem().string());
  if ((names_a_split(stem) && stem.ends_with("labels")) || fs::is_empty(file) ||
      (file.extension() == ".txt" && holds_label_rows(file))) {
    return std::nullopt;
  }
  LabelFile list =
      with_context("the classes, for want of a classes.txt", [&] { return read_label_file(file); });
  const auto named = std::ssize(list.lines) - std::ranges::count(list.lines, "");
  if (2 * std::ssize(std::set(list.lines.begin(), list.lines.end())) <= named) return std::nullopt;
  return list;
}

void adopt_among(const Paths& files, const Names& class_names, ClassOrder& order) {
  std::vector<LabelFile> lists;
  for (const fs::path& file : files) {
    // A data.yaml that only counts the classes has had its turn.
    if (std::error_code ignored; fs::equivalent(file, order.yaml.file, ignored)) continue;
    order.files.push_back(file);
    if (auto list = read_if_classes(file)) lists.push_back(*std::move(list));
  }
  // A working folder holds the names of other models too.
  std::set<std::string> known;
  for (const std::string& name : class_names) known.insert(comparable(name));
  const auto is_foreign = [&](const LabelFile& list) {
    return std::ranges::none_of(
        list.lines, [&](const std::string& name) { return known.contains(comparable(name)); });
  };
  if (!std::ranges::all_of(lists, is_foreign)) std::erase_if(lists, is_foreign);
  for (const LabelFile& list : lists) adopt(list, order);
}

/// `levels` are the nearest first.
ClassOrder settle(DataYaml yaml, const std::vector<Paths>& levels, const Names& class_names) {
  ClassOrder order{std::move(yaml)};
  if (!order.yaml.file.empty()) order.files.push_back(order.yaml.file);
  for (const Paths& files : levels) {
    for (const fs::path& file : files) {
      if (is_a_sets_own(file)) adopt(read_label_file(file), order);
    }
    if (std::ranges::any_of(files, is_a_sets_own)) break;
  }
  for (const Paths& files : levels) {
    if (order.yaml.names.empty()) adopt_among(files, class_names, order);
  }
  return order;
}

}  // namespace

ClassOrder find_class_order(const fs::path& folder, const Paths& name_files,
                            const Names& class_names) {
  std::vector<Paths> levels{name_files};
  DataYaml yaml = look_above(folder, levels).value_or(DataYaml{});
  return settle(std::move(yaml), levels, class_names);
}

ClassOrder find_class_order(const DataYaml& yaml, const Paths& name_files,
                            const Names& class_names) {
  if (!yaml.names.empty()) return settle(yaml, {}, class_names);
  return settle(yaml, {name_files, name_files_in(fs::absolute(yaml.file).parent_path())},
                class_names);
}

}  // namespace besra
