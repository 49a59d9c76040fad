#include "eval/categories.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/log.hpp"
#include "core/numbers.hpp"
#include "eval/folding.hpp"

namespace besra {
namespace {

using Names = std::vector<std::string>;
using Matches = std::vector<int>;

constexpr std::string_view kAdvice = "give the model its classes' names with --labels";

/// "7", "class_7" or "LABEL_7": what tools write for want of a name.
bool is_placeholder(const std::string& name) {
  const std::string word = comparable(name);
  const std::string stem = word.substr(0, word.find_last_not_of("0123456789") + 1);
  return stem.empty() ||
         (stem != word && (stem == "class" || stem == "label" || stem == "category"));
}

/// Whether the model has no names but each class's own id.
bool is_bare(const Names& class_names) {
  for (int id = 0; id < std::ssize(class_names); ++id) {
    if (to_number<int>(class_names[id]) != id) return false;
  }
  return true;
}

Matches match_by_name(const Names& class_names, const std::vector<Category>& categories,
                      const std::vector<bool>& is_used) {
  std::map<std::string, std::vector<int>> by_name;
  for (int i = static_cast<int>(categories.size()) - 1; i >= 0; --i)
    by_name[comparable(categories[i].name)].push_back(i);
  std::map<std::string, std::vector<int>> namesakes;
  for (int id = 0; id < std::ssize(class_names); ++id)
    namesakes[comparable(class_names[id])].push_back(id);

  Matches matches(class_names.size(), -1);
  for (auto& [name, same] : by_name) {
    const std::vector<int>& classes = namesakes[name];
    // Roboflow adds an empty parent category, often with the name of the only class.
    if (same.size() > classes.size() && !is_used[same.back()]) same.pop_back();
    // Where letter case tells classes apart, as in 'a' and 'A', it counts.
    const bool is_exact =
        std::ranges::any_of(classes,
                            [&](int id) { return class_names[id] != class_names[classes[0]]; }) ||
        std::ranges::any_of(same,
                            [&](int i) { return categories[i].name != categories[same[0]].name; });
    std::map<std::string, std::vector<int>> by_spelling;
    for (const int i : same) by_spelling[is_exact ? categories[i].name : ""].push_back(i);
    for (const int id : classes) {
      // Where both repeat a name, the first goes with the first.
      std::vector<int>& left = by_spelling[is_exact ? class_names[id] : ""];
      if (!left.empty()) matches[id] = left.back();
      if (left.size() > 1) left.pop_back();
    }
  }
  return matches;
}

/// Names that are numbers are the classes' ids if they count from 0, or are the categories' ids
/// too. From 1 on without a gap, they only count the categories.
std::optional<Matches> match_by_number(const std::vector<Category>& categories, int classes) {
  std::vector<int> numbers;
  for (const Category& category : categories) {
    const auto number = to_number<int>(trim(category.name));
    if (!number || *number < 0) return std::nullopt;
    numbers.push_back(*number);
  }
  const auto [least, most] = std::ranges::minmax(numbers);
  const bool is_count = least == 1 && most == std::ssize(numbers);
  // A model that was trained on names sorted as text has 10 for its class 2.
  const bool is_unclear = !std::ranges::is_sorted(numbers) &&
                          (is_count || std::ranges::is_sorted(categories, {}, &Category::name));
  require(
      !is_unclear,
      "the categories are named by numbers that are not in their order, and the model's classes "
      "could go by either: {}",
      kAdvice);
  const bool are_ids = std::ranges::equal(
      numbers, categories, {}, {}, [](const Category& c) { return number_of(c.id).value_or(-1); });
  if (most >= classes || is_count || (least > 0 && !are_ids)) return std::nullopt;
  Matches matches(classes, -1);
  for (int i = 0; i < std::ssize(numbers); ++i) {
    require(std::exchange(matches[numbers[i]], i) < 0, "two categories have the name {}",
            numbers[i]);
  }
  return matches;
}

/// As a label file that lists the categories would fit the model.
std::optional<Matches> match_by_id(const std::vector<Category>& categories,
                                   const std::vector<bool>& is_used, Classes classes) {
  constexpr std::int64_t kLargestId = 1'000'000;
  const bool has_small_ids = std::ranges::all_of(categories, [](const Category& category) {
    const std::int64_t id = number_of(category.id).value_or(-1);
    return id >= 0 && id < kLargestId;
  });
  if (!has_small_ids && classes.count == 0) return std::nullopt;
  Names names;
  Matches by_id;
  for (int i = 0; i < std::ssize(categories); ++i) {
    const std::size_t id = has_small_ids ? number_of(categories[i].id).value_or(0) : i;
    names.resize(std::max(names.size(), id + 1));
    by_id.resize(names.size(), -1);
    // An empty category 0 is the background, or Roboflow's parent of all categories.
    const bool is_empty = names_the_background(categories[i].name) ||
                          (id == 0 && !is_used[i] && categories[i].is_parent);
    names[id] = is_empty ? "background" : "object";
    by_id[id] = i;
  }
  // Some trainers give that a class, and others do not.
  if (classes.count == 0 && !classes.has_background && names[0] == "background")
    return std::nullopt;
  std::optional<Matches> matches = fit_names(names, classes);
  if (!matches) return std::nullopt;
  for (int& match : *matches) match = match < 0 ? -1 : by_id[match];
  return matches;
}

}  // namespace

std::vector<bool> used_categories(const DataSet& data) {
  std::vector<bool> is_used(data.categories.size());
  for (const Sample& sample : data.samples) {
    for (const Object& object : sample.objects) is_used[object.category] = true;
  }
  return is_used;
}

Matches match_categories(const Names& class_names, Classes classes, const DataSet& data) {
  const std::vector<Category>& categories = data.categories;
  if (data.has_model_classes) {
    Matches matches(class_names.size());
    std::iota(matches.begin(), matches.end(), 0);
    return matches;
  }
  const std::vector<bool> is_used = used_categories(data);
  if (!is_bare(class_names)) {
    Matches matches = match_by_name(class_names, categories, is_used);
    const auto tells = [&](int match) {
      return match >= 0 && (is_used[match] || !names_the_background(categories[match].name));
    };
    // Two lists of placeholders that count from 0 and from 1 share all but one, each a class off.
    const bool is_shifted = std::ranges::all_of(class_names, is_placeholder) &&
                            class_names.size() == categories.size() &&
                            std::ranges::count(matches, -1) > 0;
    if (std::ranges::any_of(matches, tells) && !is_shifted) return matches;
  }
  const auto says_nothing = [](const std::string& name) {
    return is_placeholder(name) || names_the_background(name);
  };
  require(
      std::ranges::all_of(class_names, says_nothing) ||
          std::ranges::all_of(
              categories, [&](const Category& c) { return c.is_parent || says_nothing(c.name); }),
      "no class of the model, such as '{}', has the name of a category, such as '{}'. If the "
      "classes are these categories, in this order, give this file or its data.yaml as --labels "
      "too",
      printable(class_names.back()), printable(categories.back().name));

  if (auto matches = match_by_number(categories, static_cast<int>(class_names.size())))
    return *std::move(matches);
  std::optional<Matches> matches = match_by_id(categories, is_used, classes);
  if (!matches) {
    fail(ErrorCode::kInvalidData,
         "neither the names nor the ids of the {} categories show which of the model's {}classes "
         "they are: {}",
         categories.size(), classes.count > 0 ? fmt::format("{} ", classes.count) : "", kAdvice);
  }
  log_at(LogLevel::kInfo,
         "the classes go with the categories in the order of their ids, for want of names");
  return *std::move(matches);
}

std::string comparable(std::string_view name) {
  // Darknet's list of COCO's classes has Pascal VOC's words for these.
  static const std::map<std::string, std::string> synonyms = {{"aeroplane", "airplane"},
                                                              {"motorbike", "motorcycle"},
                                                              {"sofa", "couch"},
                                                              {"tvmonitor", "tv"}};
  std::string plain = folded(name);
  std::erase_if(plain,
                [](char c) { return std::string_view(" \t-_").find(c) != std::string_view::npos; });
  const auto synonym = synonyms.find(plain);
  return synonym == synonyms.end() ? plain : synonym->second;
}

}  // namespace besra
