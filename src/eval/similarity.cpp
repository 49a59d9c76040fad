#include "eval/similarity.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/error.hpp"

namespace besra {
namespace {

double over_union(double shared, double found, double labelled, bool crowd) {
  return shared > 0 ? shared / (crowd ? found : found + labelled - shared) : 0;
}

double box_iou(const Detection& detection, const Object& object) {
  const Rectangle a = rectangle_of(detection.box);
  const Rectangle& b = object.box;
  const double width = std::min(a.x + a.width, b.x + b.width) - std::max(a.x, b.x);
  const double height = std::min(a.y + a.height, b.y + b.height) - std::max(a.y, b.y);
  return over_union(std::max(width, 0.0) * std::max(height, 0.0), a.width * a.height,
                    b.width * b.height, object.crowd);
}

/// The part of `polygon` on the inner side of one edge of corners_of().
Polygon cut(const Polygon& polygon, Point from, Point to) {
  const auto side = [&](Point p) {
    return (to.x - from.x) * (p.y - from.y) - (to.y - from.y) * (p.x - from.x);
  };
  Polygon kept;
  for (std::size_t i = 0; i < polygon.size(); ++i) {
    const Point a = polygon[i];
    const Point b = polygon[(i + 1) % polygon.size()];
    if (side(a) >= 0) kept.push_back(a);
    if ((side(a) >= 0) == (side(b) >= 0)) continue;
    const double along = side(a) / (side(a) - side(b));
    kept.push_back({a.x + along * (b.x - a.x), a.y + along * (b.y - a.y)});
  }
  return kept;
}

/// A label's four corners need not make a rectangle.
double rotated_iou(const Detection& detection, const Object& object) {
  if (!detection.rotated || !serves(object, Task::kRotated)) return box_iou(detection, object);
  const Polygon corners = corners_of(*detection.rotated);
  if (area_of(corners) == 0) return 0;
  Polygon shared = object.polygons[0];
  for (std::size_t i = 0; i < corners.size(); ++i)
    shared = cut(shared, corners[i], corners[(i + 1) % corners.size()]);
  return over_union(area_of(shared), area_of(corners), area_of(object.polygons[0]), object.crowd);
}

/// How far people's labels of a keypoint scatter, relative to the object's size.
double spread(std::size_t index, std::size_t count) {
  static constexpr std::array kCocoBody = {.026, .025, .025, .035, .035, .079, .079, .072, .072,
                                           .062, .062, .107, .107, .087, .087, .089, .089};
  return 2 * (count == kCocoBody.size() ? kCocoBody[index] : 1.0 / static_cast<double>(count));
}

double keypoint_similarity(const Detection& detection, const Object& object) {
  const std::size_t count = detection.keypoints.size();
  require(object.landmarks.empty() || object.landmarks.size() == count,
          "the model gives {} keypoints, but a label has {}", count, object.landmarks.size());
  const bool has_labels = serves(object, Task::kKeypoints);
  const auto outside = [](double at, double start, double size) {
    return std::max(0.0, start - size - at) + std::max(0.0, at - (start + 2 * size));
  };
  double sum = 0;
  int terms = 0;
  for (std::size_t i = 0; i < count; ++i) {
    if (has_labels && !object.landmarks[i].labelled) continue;
    const Keypoint& found = detection.keypoints[i];
    // Without labels, anywhere near the box will do.
    const double dx = has_labels ? found.x - object.landmarks[i].point.x
                                 : outside(found.x, object.box.x, object.box.width);
    const double dy = has_labels ? found.y - object.landmarks[i].point.y
                                 : outside(found.y, object.box.y, object.box.height);
    const double area = object.area + std::numeric_limits<double>::epsilon();
    sum += std::exp(-(dx * dx + dy * dy) / (spread(i, count) * spread(i, count)) / area / 2);
    ++terms;
  }
  return terms > 0 ? sum / terms : 0;
}

}  // namespace

std::string_view name_of(Task task) {
  return std::array{"boxes", "rotated", "masks", "keypoints"}[static_cast<int>(task)];
}

bool serves(const Object& object, Task task) {
  switch (task) {
    case Task::kRotated:
      return object.polygons.size() == 1 && object.polygons[0].size() == 4;
    case Task::kMasks:
      return object.region || !object.polygons.empty();
    case Task::kKeypoints:
      return std::ranges::any_of(object.landmarks, &Object::Landmark::labelled);
    default:
      return true;
  }
}

Rectangle rectangle_of(const Box& box) {
  return {box.x1, box.y1, double{box.x2} - box.x1, double{box.y2} - box.y1};
}

std::vector<std::vector<double>> similarities(Task task,
                                              std::span<const Detection* const> detections,
                                              std::span<const Object* const> objects, Size image) {
  std::vector<std::vector<double>> table(detections.size());
  if (detections.empty() || objects.empty()) return table;
  if (task != Task::kMasks) {
    const auto measure = task == Task::kBoxes     ? box_iou
                         : task == Task::kRotated ? rotated_iou
                                                  : keypoint_similarity;
    for (std::size_t i = 0; i < detections.size(); ++i) {
      for (const Object* object : objects) table[i].push_back(measure(*detections[i], *object));
    }
    return table;
  }
  std::vector<Region> labelled;
  for (const Object* object : objects)
    labelled.push_back(object->region ? *object->region : Region(object->polygons, image));
  for (std::size_t i = 0; i < detections.size(); ++i) {
    const Region found = detections[i]->mask ? Region(*detections[i]->mask, image) : Region();
    for (std::size_t j = 0; j < objects.size(); ++j) {
      table[i].push_back(over_union(found.shared_area(labelled[j]), found.area(),
                                    labelled[j].area(), objects[j]->crowd));
    }
  }
  return table;
}

}  // namespace besra
