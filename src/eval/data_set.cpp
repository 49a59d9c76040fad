#include "eval/data_set.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace besra {
namespace {

bool is_json(std::string_view text) { return trim(text.substr(0, 4096)).find_first_of("{[") == 0; }

std::vector<int> match_by_name(const std::vector<std::string>& class_names,
                               const std::vector<Category>& categories,
                               const std::vector<bool>& is_used) {
  std::map<std::string, std::vector<int>> by_name;
  for (int i = static_cast<int>(categories.size()) - 1; i >= 0; --i)
    by_name[comparable(categories[i].name)].push_back(i);
  std::map<std::string, std::size_t> namesakes;
  for (const std::string& name : class_names) ++namesakes[comparable(name)];
  // Roboflow adds an empty parent category, often with the name of the only class.
  for (auto& [name, same] : by_name) {
    if (same.size() > namesakes[name] && !is_used[same.back()]) same.pop_back();
  }
  std::vector<int> matches;
  for (const std::string& name : class_names) {
    // Where both repeat a name, the first goes with the first.
    std::vector<int>& same = by_name[comparable(name)];
    matches.push_back(same.empty() ? -1 : same.back());
    if (same.size() > 1) same.pop_back();
  }
  return matches;
}

}  // namespace

DataSet read_data_set(const fs::path& annotations, const fs::path& images,
                      const LabelContext& context) {
  std::error_code ignored;
  require(fs::is_directory(images, ignored), ErrorCode::kIo, "{}: is not a folder of images",
          images.string());
  if (!fs::is_directory(annotations, ignored)) {
    const Bytes bytes = map_file(annotations);
    std::string_view text = bytes.text();
    if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
    if (is_json(text))
      return with_context(annotations.string(), [&] { return read_coco(text, images); });
  }
  return read_text_labels(annotations, images, context);
}

std::vector<Object> objects_in(const Sample& sample, Size size) {
  require(sample.size.value_or(size) == size,
          "{}: is {}x{} when upright, but its annotations say {}x{}", sample.image.string(),
          size.width, size.height, sample.size.value_or(size).width,
          sample.size.value_or(size).height);
  std::vector<Object> objects = sample.objects;
  if (!sample.relative) return objects;
  const auto scale = [&](Point& point) { point = {point.x * size.width, point.y * size.height}; };
  for (Object& object : objects) {
    Rectangle& box = object.box;
    box = {box.x * size.width, box.y * size.height, box.width * size.width,
           box.height * size.height};
    object.area *= static_cast<double>(size.width) * size.height;
    for (Polygon& polygon : object.polygons) std::ranges::for_each(polygon, scale);
    for (Object::Landmark& landmark : object.landmarks) scale(landmark.point);
  }
  return objects;
}

std::vector<bool> used_categories(const DataSet& data) {
  std::vector<bool> is_used(data.categories.size());
  for (const Sample& sample : data.samples) {
    for (const Object& object : sample.objects) is_used[object.category] = true;
  }
  return is_used;
}

std::vector<int> match_categories(const std::vector<std::string>& class_names,
                                  const DataSet& data) {
  const std::vector<Category>& categories = data.categories;
  const std::vector<bool> is_used = used_categories(data);
  std::vector<int> matches = match_by_name(class_names, categories, is_used);
  const auto tells = [&](int match) {
    return match >= 0 && (is_used[match] || comparable(categories[match].name) != "background");
  };
  if (std::ranges::any_of(matches, tells)) return matches;
  std::ranges::fill(matches, -1);

  const auto is_a_class = [&](const Category& category) {
    return category.id >= 0 && category.id < std::ssize(class_names);
  };
  const bool in_order = class_names.size() == categories.size();
  require(
      in_order || std::ranges::all_of(categories, is_a_class),
      "none of the model's {} classes has the name of one of the {} categories, and their ids do "
      "not fit either: name the classes with --labels",
      class_names.size(), categories.size());
  warn("no class of the model has a category's name, so they are matched by {}",
       in_order ? "their order" : "id");
  for (std::size_t i = 0; i < categories.size(); ++i)
    matches[in_order ? i : categories[i].id] = static_cast<int>(i);
  return matches;
}

double checked_coordinate(double value) {
  require(std::abs(value) <= limits::kAnnotationCoordinate, ErrorCode::kLimitExceeded,
          "the coordinate {} is past the limit of {}", value, limits::kAnnotationCoordinate);
  return value;
}

Polygon corners_of(const RotatedBox& box) {
  const double cos = std::cos(box.angle);
  const double sin = std::sin(box.angle);
  Polygon corners;
  for (const auto& [u, v] : {std::pair(-0.5, -0.5), {0.5, -0.5}, {0.5, 0.5}, {-0.5, 0.5}}) {
    corners.push_back({box.cx + u * box.width * cos - v * box.height * sin,
                       box.cy + u * box.width * sin + v * box.height * cos});
  }
  return corners;
}

Rectangle bounds_of(const Polygon& polygon) {
  const auto [left, right] = std::ranges::minmax(polygon, {}, &Point::x);
  const auto [top, bottom] = std::ranges::minmax(polygon, {}, &Point::y);
  return {left.x, top.y, right.x - left.x, bottom.y - top.y};
}

double area_of(const Polygon& polygon) {
  double twice = 0;
  for (std::size_t i = 0; i < polygon.size(); ++i) {
    const Point next = polygon[(i + 1) % polygon.size()];
    twice += polygon[i].x * next.y - next.x * polygon[i].y;
  }
  return std::abs(twice) / 2;
}

std::string comparable(std::string_view name) {
  // Darknet's list of COCO's classes has Pascal VOC's words for these.
  static const std::map<std::string, std::string> synonyms = {{"aeroplane", "airplane"},
                                                              {"motorbike", "motorcycle"},
                                                              {"sofa", "couch"},
                                                              {"tvmonitor", "tv"}};
  std::string plain = lowercase(name);
  std::erase_if(plain,
                [](char c) { return std::string_view(" \t-_").find(c) != std::string_view::npos; });
  const auto synonym = synonyms.find(plain);
  return synonym == synonyms.end() ? plain : synonym->second;
}

}  // namespace besra
