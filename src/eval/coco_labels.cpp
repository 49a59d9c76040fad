#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "core/limits.hpp"
#include "core/numbers.hpp"
#include "eval/coco_checks.hpp"
#include "eval/data_set.hpp"
#include "eval/file_tree.hpp"
#include "formats/documents.hpp"

namespace besra {
namespace {

using Json = nlohmann::json;
using std::int64_t;

/// Calls `read` on each item of a list, so that an error says which one it was.
template <class Read>
void for_each_item(const Json& file, const char* list, const Read& read) {
  require(file.contains(list) && file[list].is_array(),
          "is not COCO annotations: it has no list '{}'", list);
  for (std::size_t i = 0; i < file[list].size(); ++i) {
    with_context(fmt::format("{}[{}]", list, i), [&] { read(file[list][i]); });
  }
}

/// Labelling tools write null, or nothing, for what they do not know.
bool has(const Json& item, const char* key) {
  if (!item.contains(key)) return false;
  const Json& value = item[key];
  return value.is_string() ? !value.get_ref<const std::string&>().empty() : !value.empty();
}

const Json& member(const Json& item, const char* key) {
  require(has(item, key), "has no '{}'", key);
  return item[key];
}

/// Converters from XML leave their numbers in quotes.
double number_in(const Json& value) {
  if (value.is_number()) return value.get<double>();
  require(value.is_string(), "expected a number, not {}",
          value.is_null() ? "null or NaN" : value.type_name());
  const auto& text = value.get_ref<const std::string&>();
  const auto number = to_number<double>(trim(text));
  if (number && std::isfinite(*number)) return *number;
  fail(ErrorCode::kInvalidData, "expected a number, not '{}'", printable(text.substr(0, 60)));
}

/// The library would cut a number down to any integer type. Some tools write 640.0 for 640.
template <class T>
T whole_number_in(const Json& value) {
  const double number = number_in(value);
  require(number == std::floor(number) &&
              std::abs(number) < static_cast<double>(std::numeric_limits<T>::max()),
          "{} is not a whole number of at most {} bits", number, 8 * sizeof(T));
  return value.is_number() ? value.get<T>() : static_cast<T>(number);
}

bool is_crowd(const Json& item) {
  if (!has(item, "iscrowd")) return false;
  const Json& flag = item["iscrowd"];
  return flag.is_boolean() ? flag.get<bool>()
                           : with_context("iscrowd", [&] { return number_in(flag) != 0; });
}

Id read_id(const Json& id) {
  if (id.is_string()) return id.get<std::string>();
  // Hashes make ids that need all 64 bits.
  if (id.is_number_unsigned() && !std::in_range<int64_t>(id.get<std::uint64_t>())) return id.dump();
  return id.is_number_integer() ? id.get<int64_t>() : whole_number_in<int64_t>(id);
}

/// Places in a list by their ids. The text "2" finds the id 2 too, unless it is an id itself.
class Places {
 public:
  void add(const Id& id, int place) {
    exact_.emplace(id, place);
    if (const auto number = number_of(id)) by_number_[*number].push_back(place);
  }

  std::optional<int> find(const Id& id) const {
    if (const auto found = exact_.find(id); found != exact_.end()) return found->second;
    const auto number = number_of(id);
    const auto found = number ? by_number_.find(*number) : by_number_.end();
    if (found == by_number_.end()) return std::nullopt;
    require(found->second.size() == 1, "several ids read as {}", found->first);
    return found->second.front();
  }

 private:
  std::map<Id, int> exact_;
  std::map<int64_t, std::vector<int>> by_number_;
};

std::vector<double> read_coordinates(const Json& list) {
  require(list.is_array(), "expected a list of numbers, not {}", list.type_name());
  std::vector<double> values;
  for (const Json& value : list) values.push_back(checked_coordinate(number_in(value)));
  return values;
}

Region read_region(const Json& code, Sample& sample) {
  const int height = whole_number_in<int>(member(code, "size").at(0));
  const int width = whole_number_in<int>(code["size"].at(1));
  if (!sample.size && width > 0 && height > 0) sample.size = {width, height};
  require(sample.size == Size{width, height}, "its mask is {}x{}, which is not its image's size",
          width, height);
  const Json& stored = code.at("counts");
  std::vector<int64_t> counts;
  if (stored.is_string()) {
    counts = parse_counts(stored.get<std::string>());
  } else {
    std::ranges::transform(stored.get_ref<const Json::array_t&>(), std::back_inserter(counts),
                           whole_number_in<int64_t>);
  }
  const int64_t pixels = int64_t{width} * height;
  require(std::ranges::all_of(
              counts, [&](int64_t count) { return count >= 0 && count <= limits::kImagePixels; }) &&
              std::reduce(counts.begin(), counts.end()) <= pixels,
          "its mask's runs do not fit {}x{} pixels", width, height);
  return Region(counts);
}

/// Run lengths, a list of those or of polygons, or one bare polygon.
void read_outline(const Json& outline, Sample& sample, Object& object) {
  if (outline.is_object()) {
    object.region = read_region(outline, sample).joined(object.region.value_or(Region()));
  } else if (outline.is_array() && !outline.empty() && outline[0].is_primitive()) {
    const std::vector<double> values = read_coordinates(outline);
    Polygon polygon;
    for (std::size_t i = 0; i + 1 < values.size(); i += 2)
      polygon.push_back({values[i], values[i + 1]});
    if (!polygon.empty()) object.polygons.push_back(std::move(polygon));
  } else if (outline.is_array()) {
    for (const Json& part : outline) {
      require(!part.is_array() || part.empty() || part[0].is_primitive(),
              "a polygon must be a flat list of numbers");
      read_outline(part, sample, object);
    }
  }
}

Rectangle bounds_of_outline(const Object& object, const Sample& sample) {
  if (object.region) {
    const Box box = object.region->bounds(sample.size.value_or(Size{1, 1}));
    return {box.x1, box.y1, box.x2 - box.x1, box.y2 - box.y1};
  }
  Polygon points;
  for (const Polygon& polygon : object.polygons)
    points.insert(points.end(), polygon.begin(), polygon.end());
  require(!points.empty(), "has no 'bbox'");
  return bounds_of(points);
}

/// What the model does not give is not read, so that a fault in it cannot stop the rest.
Object read_object(const Json& item, Sample& sample, const LabelContext& context) {
  Object object;
  std::vector<double> box;
  if (has(item, "bbox"))
    box = with_context("'bbox'", [&] { return read_coordinates(item["bbox"]); });
  require(box.empty() || box.size() == 4 || box.size() == 5,
          "'bbox' must be x, y, width, height and perhaps an angle, not {}", box);
  if (box.size() < 5 && (context.outlines || box.empty()) && has(item, "segmentation"))
    with_context("'segmentation'", [&] { read_outline(item["segmentation"], sample, object); });
  object.box =
      box.empty() ? bounds_of_outline(object, sample) : Rectangle{box[0], box[1], box[2], box[3]};
  object.area = has(item, "area") ? with_context("'area'", [&] { return number_in(item["area"]); })
                                  : std::abs(object.box.width * object.box.height);
  object.crowd = is_crowd(item);
  object.ignored = object.crowd;
  if (box.size() == 5) {
    const auto f = [](double value) { return static_cast<float>(value); };
    object.polygons = {corners_of(
        {f(box[0] + box[2] / 2), f(box[1] + box[3] / 2), f(box[2]), f(box[3]), f(box[4])})};
    object.box = bounds_of(object.polygons[0]);
  }
  if (context.keypoints > 0 && has(item, "keypoints")) {
    const std::vector<double> values = read_coordinates(item["keypoints"]);
    require(values.size() % 3 == 0, "'keypoints' must be triples of x, y and visibility");
    for (std::size_t i = 0; i < values.size(); i += 3)
      object.landmarks.push_back({{values[i], values[i + 1]}, values[i + 2] > 0});
  }
  return object;
}

std::vector<Category> read_categories(const Json& file) {
  std::vector<Category> categories;
  std::map<Id, std::string> names;
  std::set<std::string> parents;
  for_each_item(file, "categories", [&](const Json& item) {
    Category category{read_id(member(item, "id"))};
    if (has(item, "name") && item["name"].is_primitive())
      category.name =
          item["name"].is_string() ? item["name"].get<std::string>() : item["name"].dump();
    // Files that were merged repeat their categories.
    const auto [earlier, is_new] = names.emplace(category.id, category.name);
    require(earlier->second == category.name, "two categories have the id {}",
            printable(text_of(category.id)));
    if (is_new) categories.push_back(std::move(category));
    if (categories.size() > 1 && has(item, "supercategory") && item["supercategory"].is_string())
      parents.insert(item["supercategory"].get<std::string>());
  });
  if (parents.size() == 1) categories[0].is_parent = parents.contains(categories[0].name);
  const auto number = [](const Category& category) { return number_of(category.id); };
  if (std::ranges::all_of(categories, [&](const Category& c) { return number(c).has_value(); }))
    std::ranges::stable_sort(categories, {}, number);
  return categories;
}

std::string file_name_of(const Json& item) {
  // LVIS has only the address of each picture.
  for (const char* key : {"file_name", "filename", "coco_url"}) {
    if (has(item, key)) return item[key].get<std::string>();
  }
  fail(ErrorCode::kInvalidData, "has no 'file_name'");
}

std::vector<Sample> read_images(const Json& file, const fs::path& folder) {
  ImageFinder finder(folder);
  std::map<Id, Sample> by_id;
  for_each_item(file, "images", [&](const Json& item) {
    Sample sample{read_id(member(item, "id")), finder.find(file_name_of(item))};
    if (has(item, "width") && has(item, "height")) {
      const Size size{whole_number_in<int>(item["width"]), whole_number_in<int>(item["height"])};
      if (size.width > 0 && size.height > 0) sample.size = size;
    }
    require(by_id.emplace(sample.id, sample).first->second.image == sample.image,
            "another image has its id");
  });
  std::vector<Sample> samples;
  samples.reserve(by_id.size());
  for (auto& [id, sample] : by_id) samples.push_back(std::move(sample));
  return samples;
}

}  // namespace

DataSet read_coco(std::string_view text, const fs::path& images, const LabelContext& context) {
  const Json file = parse_python_json(text);
  refuse_predictions(file, context);
  DataSet data{read_categories(file), read_images(file, images)};
  Places categories;
  Places samples;
  for (int i = 0; i < std::ssize(data.categories); ++i) categories.add(data.categories[i].id, i);
  for (int i = 0; i < std::ssize(data.samples); ++i) samples.add(data.samples[i].id, i);

  std::set<Id> unlisted;
  for_each_item(file, "annotations", [&](const Json& item) {
    const Id image = read_id(member(item, "image_id"));
    const auto sample = samples.find(image);
    if (!sample) {
      unlisted.insert(image);
      return;
    }
    const Id id = read_id(member(item, "category_id"));
    const auto category = categories.find(id);
    if (!category) {
      fail(ErrorCode::kInvalidData,
           "no category has the id {}. To score only some, list all and give --classes",
           printable(text_of(id)));
    }
    Object object = read_object(item, data.samples[*sample], context);
    object.category = *category;
    data.samples[*sample].objects.push_back(std::move(object));
  });
  check_unlisted(unlisted, data);
  refuse_fractions(data);
  return data;
}

}  // namespace besra
