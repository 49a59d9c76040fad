#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>

#include "core/error.hpp"
#include "core/limits.hpp"
#include "eval/data_set.hpp"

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

/// Labelling tools write null for what they do not know.
bool has(const Json& item, const char* key) { return item.contains(key) && !item[key].is_null(); }

/// The library would cut a number down to any integer type. Some tools write 640.0 for 640.
template <class T>
T value_of(const Json& value) {
  if constexpr (std::is_integral_v<T>) {
    const auto number = value.get<double>();
    require(number == std::floor(number) &&
                std::abs(number) < static_cast<double>(std::numeric_limits<T>::max()),
            "{} is not a whole number of at most {} bits", number, 8 * sizeof(T));
  }
  return value.get<T>();
}

template <class T>
T value_or(const Json& item, const char* key, const T& fallback) {
  return has(item, key) ? with_context(key, [&] { return value_of<T>(item[key]); }) : fallback;
}

bool is_crowd(const Json& item) {
  if (!has(item, "iscrowd")) return false;
  const Json& flag = item["iscrowd"];
  const bool is_set = flag == 1 || flag == true || flag == "1";
  require(is_set || flag == 0 || flag == false || flag == "0", "'iscrowd' must be 0 or 1");
  return is_set;
}

ImageId read_id(const Json& id) {
  return id.is_string() ? ImageId(id.get<std::string>()) : ImageId(value_of<int64_t>(id));
}

std::vector<double> read_coordinates(const Json& list) {
  auto values = list.get<std::vector<double>>();
  std::ranges::for_each(values, checked_coordinate);
  return values;
}

Region read_region(const Json& code, const Sample& sample) {
  const int height = value_of<int>(code.at("size").at(0));
  const int width = value_of<int>(code.at("size").at(1));
  require(sample.size == Size{width, height}, "its mask is {}x{}, which is not its image's size",
          width, height);
  const Json& stored = code.at("counts");
  std::vector<int64_t> counts;
  if (stored.is_string()) {
    counts = parse_counts(stored.get<std::string>());
  } else {
    std::ranges::transform(stored.get_ref<const Json::array_t&>(), std::back_inserter(counts),
                           value_of<int64_t>);
  }
  const int64_t pixels = int64_t{width} * height;
  require(std::ranges::all_of(
              counts, [&](int64_t count) { return count >= 0 && count <= limits::kImagePixels; }) &&
              std::reduce(counts.begin(), counts.end()) <= pixels,
          "its mask's runs do not fit {}x{} pixels", width, height);
  return Region(counts);
}

void read_outline(const Json& outline, const Sample& sample, Object& object) {
  if (outline.is_object()) object.region = read_region(outline, sample);
  if (!outline.is_array()) return;
  for (const Json& list : outline) {
    const std::vector<double> values = read_coordinates(list);
    Polygon& polygon = object.polygons.emplace_back();
    for (std::size_t i = 0; i + 1 < values.size(); i += 2)
      polygon.push_back({values[i], values[i + 1]});
  }
}

Object read_object(const Json& item, const Sample& sample) {
  Object object;
  const std::vector<double> box = read_coordinates(item.at("bbox"));
  require((box.size() == 4 || box.size() == 5) && box[2] >= 0 && box[3] >= 0,
          "'bbox' must be x, y, width, height and perhaps an angle, not {}", box);
  object.box = {box[0], box[1], box[2], box[3]};
  object.area = value_or(item, "area", box[2] * box[3]);
  object.crowd = is_crowd(item);
  object.ignored = object.crowd;
  if (box.size() == 5) {
    const auto f = [](double value) { return static_cast<float>(value); };
    object.polygons = {corners_of(
        {f(box[0] + box[2] / 2), f(box[1] + box[3] / 2), f(box[2]), f(box[3]), f(box[4])})};
    object.box = bounds_of(object.polygons[0]);
  } else if (item.contains("segmentation")) {
    read_outline(item["segmentation"], sample, object);
  }
  if (has(item, "keypoints")) {
    const std::vector<double> values = read_coordinates(item["keypoints"]);
    require(values.size() % 3 == 0, "'keypoints' must be triples of x, y and visibility");
    for (std::size_t i = 0; i < values.size(); i += 3)
      object.landmarks.push_back({{values[i], values[i + 1]}, values[i + 2] > 0});
  }
  return object;
}

}  // namespace

DataSet read_coco(std::string_view text, const fs::path& images) {
  const Json file = Json::parse(text);
  DataSet data;
  for_each_item(file, "categories", [&](const Json& item) {
    data.categories.push_back(
        {value_of<int64_t>(item.at("id")), value_or<std::string>(item, "name", "")});
  });
  std::ranges::sort(data.categories, {}, &Category::id);
  const auto repeated = std::ranges::adjacent_find(data.categories, {}, &Category::id);
  if (repeated != data.categories.end())
    fail(ErrorCode::kInvalidData, "two categories have the id {}", repeated->id);

  std::map<ImageId, Sample> samples;
  for_each_item(file, "images", [&](const Json& item) {
    std::string name = item.at("file_name").get<std::string>();
    std::ranges::replace(name, '\\', '/');
    Sample sample{read_id(item.at("id")), images / name};
    // Labelling tools write the path that the picture had on their machine.
    if (!fs::exists(sample.image)) sample.image = images / sample.image.filename();
    require(fs::exists(sample.image), ErrorCode::kIo, "there is no image {}",
            sample.image.string());
    const Size size{value_or(item, "width", 0), value_or(item, "height", 0)};
    if (size != Size{}) sample.size = size;
    require(samples.emplace(sample.id, sample).second, "an earlier image has its id");
  });

  for_each_item(file, "annotations", [&](const Json& item) {
    const auto sample = samples.find(read_id(item.at("image_id")));
    const auto id = value_of<int64_t>(item.at("category_id"));
    const auto category = std::ranges::lower_bound(data.categories, id, {}, &Category::id);
    require(category != data.categories.end() && category->id == id, "there is no category {}", id);
    // People cut a set down by shortening its list of images, and COCO's tools allow that.
    if (sample == samples.end()) return;
    Object object = read_object(item, sample->second);
    object.category = static_cast<int>(category - data.categories.begin());
    sample->second.objects.push_back(std::move(object));
  });
  for (auto& [id, sample] : samples) data.samples.push_back(std::move(sample));
  return data;
}

}  // namespace besra
