#include "eval/data_set.hpp"

#include <algorithm>
#include <cmath>

#include "core/encoding.hpp"
#include "core/limits.hpp"
#include "core/numbers.hpp"
#include "eval/text_labels.hpp"

namespace besra {
namespace {

bool is_json(std::string_view text) { return trim(text.substr(0, 4096)).find_first_of("{[") == 0; }

}  // namespace

DataSet read_data_set(const fs::path& annotations, const fs::path& images,
                      const LabelContext& context) {
  std::error_code ignored;
  require(images.empty() || fs::is_directory(images, ignored), ErrorCode::kIo,
          "{}: is not a folder of images", images.string());
  const bool is_folder = fs::is_directory(annotations, ignored);
  if (!is_folder && is_yaml_file(annotations))
    return read_text_labels(read_data_yaml(annotations), images, context);
  if (images.empty()) {
    const std::optional<DataYaml> yaml = is_folder ? data_yaml_in(annotations) : std::nullopt;
    if (!yaml)
      fail(ErrorCode::kInvalidArgument, "{}: is no data.yaml, so --images is required",
           annotations.string());
    return read_text_labels(*yaml, images, context);
  }
  if (!is_folder) {
    const Bytes bytes = as_utf8(map_file(annotations), annotations.string());
    const std::string_view text = without_byte_order_mark(bytes.text());
    if (is_json(text)) {
      DataSet data =
          with_context(annotations.string(), [&] { return read_coco(text, images, context); });
      data.files = {annotations};
      return data;
    }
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

std::optional<std::int64_t> number_of(const Id& id) {
  const auto* text = std::get_if<std::string>(&id);
  return text != nullptr ? to_number<std::int64_t>(trim(*text)) : std::get<std::int64_t>(id);
}

std::string text_of(const Id& id) {
  return std::visit([](const auto& value) { return fmt::format("{}", value); }, id);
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

}  // namespace besra
