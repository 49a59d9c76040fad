#include "eval/similarity.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/box_index.hpp"
#include "core/error.hpp"
#include "core/iou.hpp"

namespace besra {
namespace {

/// As in pycocotools: in doubles, and for a crowd over the detection's own area.
double coco_iou(double shared, double found, double labelled, bool crowd) {
  return crowd && shared > 0 ? shared / found : over_union(shared, found, labelled);
}

double box_iou(const Detection& detection, const Object& object) {
  const Rectangle a = rectangle_of(detection.box);
  const Rectangle& b = object.box;
  struct Corners {
    double x1, y1, x2, y2;
  };
  const double shared = shared_area<Corners>({a.x, a.y, a.x + a.width, a.y + a.height},
                                             {b.x, b.y, b.x + b.width, b.y + b.height});
  return coco_iou(shared, a.width * a.height, b.width * b.height, object.crowd);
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
  return coco_iou(area_of(shared), area_of(corners), area_of(object.polygons[0]), object.crowd);
}

/// How far people's labels of a keypoint scatter, relative to the object's size.
double spread(const Object& object, std::size_t index, std::size_t count) {
  if (!object.landmarks.empty() && object.landmarks[index].sigma > 0)
    return 2 * object.landmarks[index].sigma;
  static constexpr std::array kCocoBody = {.026, .025, .025, .035, .035, .079, .079, .072, .072,
                                           .062, .062, .107, .107, .087, .087, .089, .089};
  return 2 * (count == kCocoBody.size() ? kCocoBody[index] : 1.0 / static_cast<double>(count));
}

double keypoint_similarity(const Detection& detection, const Object& object) {
  const std::size_t count = detection.keypoints.size();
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
    const double width = spread(object, i, count);
    sum += std::exp(-(dx * dx + dy * dy) / (width * width) / area / 2);
    ++terms;
  }
  return terms > 0 ? sum / terms : 0;
}

/// Around all the points, with a margin. A little more covers the rounding to floats.
Box box_around(const Polygon& points, double margin = 0) {
  const Rectangle r = bounds_of(points);
  const auto f = [](double value) { return static_cast<float>(std::clamp(value, -1e30, 1e30)); };
  margin += 1e-6 * (std::abs(r.x) + std::abs(r.y) + r.width + r.height);
  return {f(r.x - margin), f(r.y - margin), f(r.x + r.width + margin), f(r.y + r.height + margin)};
}

/// A detection and an object are similar only if their reaches meet.
Box reach_of(const Detection& detection, Task task) {
  const Box& box = detection.box;
  Polygon points;
  if (task == Task::kRotated && detection.rotated) points = corners_of(*detection.rotated);
  if (task == Task::kKeypoints) {
    for (const Keypoint& point : detection.keypoints) points.push_back({point.x, point.y});
  }
  if (task == Task::kMasks && detection.mask) {
    const Mask& mask = *detection.mask;
    points = {{1.0 * mask.left, 1.0 * mask.top},
              {1.0 * mask.left + mask.width, 1.0 * mask.top + mask.height}};
  }
  points.insert(points.end(), {{box.x1, box.y1}, {box.x2, box.y2}});
  return box_around(points);
}

Box reach_of(const Object& object, Task task, std::size_t keypoints) {
  const Rectangle& box = object.box;
  Polygon points{{box.x, box.y}, {box.x + box.width, box.y + box.height}};
  if (task == Task::kRotated && serves(object, task))
    points.insert(points.end(), object.polygons[0].begin(), object.polygons[0].end());
  if (task != Task::kKeypoints) return box_around(points);

  points = {{box.x - box.width, box.y - box.height},
            {box.x + 2 * box.width, box.y + 2 * box.height}};
  for (const Object::Landmark& landmark : object.landmarks) {
    if (landmark.labelled) points.push_back(landmark.point);
  }
  // For a mean of a half, some point must be so near that its own term is a half.
  double widest = 0;
  for (std::size_t i = 0; i < keypoints; ++i)
    widest = std::max(widest, spread(object, i, keypoints));
  return box_around(
      points, widest * std::sqrt(-2 * std::log(kLeastSimilarity) * (std::abs(object.area) + 1)));
}

/// A mask, and its area.
struct Measured {
  Region region;
  std::int64_t area = region.area();
};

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

std::vector<std::vector<Similar>> find_similar(Task task,
                                               std::span<const Detection* const> detections,
                                               std::span<const Object* const> objects, Size image) {
  std::vector<std::vector<Similar>> similar(detections.size());
  if (detections.empty() || objects.empty()) return similar;
  const std::size_t keypoints = detections[0]->keypoints.size();
  std::vector<Measured> masks;
  std::vector<Box> reaches;
  for (const Object* object : objects) {
    require(task != Task::kKeypoints || object->landmarks.empty() ||
                object->landmarks.size() == keypoints,
            "the model gives {} keypoints, but a label has {}", keypoints,
            object->landmarks.size());
    if (task == Task::kMasks)
      masks.push_back({object->region ? *object->region : Region(object->polygons, image)});
    reaches.push_back(task == Task::kMasks && serves(*object, task)
                          ? masks.back().region.bounds(image)
                          : reach_of(*object, task, keypoints));
  }
  const BoxIndex index(reaches);
  for (std::size_t i = 0; i < detections.size(); ++i) {
    const Detection& detection = *detections[i];
    const Measured found{task == Task::kMasks && detection.mask ? Region(*detection.mask, image)
                                                                : Region()};
    for (const int j : index.near(reach_of(detection, task))) {
      const Object& object = *objects[j];
      double value = 0;
      if (task == Task::kKeypoints) {
        value = keypoint_similarity(detection, object);
      } else if (task == Task::kMasks && serves(object, task)) {
        value = coco_iou(found.region.shared_area(masks[j].region), found.area, masks[j].area,
                         object.crowd);
      } else {
        value =
            task == Task::kRotated ? rotated_iou(detection, object) : box_iou(detection, object);
      }
      if (value >= kLeastSimilarity) similar[i].push_back({j, value});
    }
  }
  return similar;
}

}  // namespace besra
