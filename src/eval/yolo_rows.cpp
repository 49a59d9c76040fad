#include "eval/yolo_rows.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"

namespace besra {
namespace {

using Form = YoloRows::Form;
using Values = std::span<const double>;
using Rows = std::vector<const LabelRow*>;

constexpr std::size_t kBox = 4;
constexpr std::size_t kCorners = 8;

Values values_of(const LabelRow& row) { return Values(row.values).subspan(1); }

template <class Test>
std::size_t count_rows(const Rows& rows, const Test& test) {
  return std::ranges::count_if(rows, [&](const LabelRow* row) { return test(values_of(*row)); });
}

/// Whether the first four numbers make a box that lies in the picture, or nearly.
bool starts_with_a_box(Values v) {
  constexpr double kSlack = 0.05;
  return v[2] > 0 && v[3] > 0 && std::abs(v[0] - 0.5) + v[2] / 2 <= 0.5 + kSlack &&
         std::abs(v[1] - 0.5) + v[3] / 2 <= 0.5 + kSlack;
}

/// Whether every third number after the box is COCO's 0, 1 or 2, or the -1 of face data sets.
bool has_visibilities(Values v) {
  for (std::size_t i = kBox + 2; i < v.size(); i += 3) {
    if (v[i] != std::round(v[i]) || v[i] < -1 || v[i] > 2) return false;
  }
  return true;
}

/// Without a visibility, a point that is not labelled is at 0, 0 or is negative.
bool is_placed(double x, double y) { return x >= 0 && y >= 0 && x + y > 0; }

bool has_points_near_its_box(Values v) {
  for (std::size_t i = kBox; i + 1 < v.size(); i += 2) {
    if (is_placed(v[i], v[i + 1]) &&
        (std::abs(v[i] - v[0]) > v[2] || std::abs(v[i + 1] - v[1]) > v[3]))
      return false;
  }
  return true;
}

/// Whether the numbers, as an outline, cross themselves or enclose nothing.
bool is_tangled(Values v) {
  // Edges are compared in pairs, and no skeleton has more points.
  constexpr std::size_t kMostPoints = 512;
  const Object object = polygon_object(v.first(std::min(v.size() / 2, kMostPoints) * 2));
  const Polygon& p = object.polygons[0];
  if (object.area < 1e-12) return true;
  const auto side = [](Point a, Point b, Point c) {
    return (b.x - a.x) * (c.y - a.y) - (b.y - a.y) * (c.x - a.x);
  };
  for (std::size_t i = 0; i < p.size(); ++i) {
    const Point a = p[i];
    const Point b = p[(i + 1) % p.size()];
    for (std::size_t j = i + 2; j < p.size(); ++j) {
      const Point c = p[j];
      const Point d = p[(j + 1) % p.size()];
      if (side(a, b, c) * side(a, b, d) < 0 && side(c, d, a) * side(c, d, b) < 0) return true;
    }
  }
  return false;
}

/// For rows that are longer than a box. `is_only` says that no such rows have another length.
Form judge(const Rows& rows, bool is_only, std::optional<KeypointShape> stated,
           std::size_t keypoints) {
  const std::size_t length = values_of(*rows[0]).size();
  const std::size_t extras = length - kBox;
  const auto all = [&](const auto& test) { return count_rows(rows, test) == rows.size(); };
  const auto most = [&](const auto& test) { return 2 * count_rows(rows, test) > rows.size(); };
  const bool are_visible = extras % 3 == 0 && all(has_visibilities);

  if (stated && std::cmp_equal(extras, stated->count * stated->values)) {
    if (stated->values == 2) return Form::kPoints;
    return are_visible ? Form::kVisiblePoints : Form::kPrediction;
  }
  // A score and a track's id, after a box or four corners.
  const bool is_tracked = std::ranges::all_of(
      rows, [](const LabelRow* row) { return row->ends_in_count && row->values.back() >= 1; });
  if (is_only && is_tracked && (length == kBox + 2 || length == kCorners + 2) &&
      !(are_visible && all(starts_with_a_box)))
    return Form::kPrediction;
  if (!stated && is_only && keypoints > 0) {
    if (extras == 3 * keypoints) return are_visible ? Form::kVisiblePoints : Form::kPrediction;
    if (extras == 3 * keypoints + 1 && most(starts_with_a_box)) return Form::kPrediction;
    if (extras == 2 * keypoints && most(starts_with_a_box)) return Form::kPoints;
  }
  if (length % 2 == 1) return are_visible ? Form::kVisiblePoints : Form::kPrediction;
  // No coordinate is 2, but those of a polygon on the picture's edge are 0 and 1.
  const auto has_a_two = [](Values v) { return std::ranges::count(v, 2.0) > 0; };
  if (are_visible && (count_rows(rows, has_a_two) > 0 || (is_only && all(starts_with_a_box))))
    return Form::kVisiblePoints;
  if (!is_only && !stated) return Form::kPolygon;

  // Read as an outline, a box and its keypoints run back and forth.
  if (most(starts_with_a_box) && most(is_tangled)) {
    if (!stated && most(has_points_near_its_box)) return Form::kPoints;
    if (length > kCorners || stated) return Form::kUnclear;
  }
  return Form::kPolygon;
}

/// Objects may stick out of the picture, but not by its own size.
void require_fractions(Values values) {
  for (const double value : values)
    require(value >= -1 && value <= 2, "{} is not a fraction of the image's size", value);
}

}  // namespace

YoloRows::YoloRows(std::span<const LabelRow* const> rows, std::optional<KeypointShape> stated,
                   int keypoints) {
  std::map<std::size_t, Rows> by_length;
  for (const LabelRow* row : rows) by_length[values_of(*row).size()].push_back(row);
  by_length.erase(kBox);
  forms_[kBox] = Form::kBox;
  for (const auto& [length, same] : by_length)
    forms_[length] = judge(same, by_length.size() == 1, stated, keypoints);
}

Object YoloRows::read(const LabelRow& row) const {
  const Values v = values_of(row);
  const Form form = forms_.at(v.size());
  require(form != Form::kPrediction,
          "the {} numbers after the class are no box, polygon or keypoints, but have scores among "
          "them: these are predictions, not ground truth",
          v.size());
  require(form != Form::kUnclear,
          "the {} numbers after the class are no outline. If they are a box with keypoints, state "
          "their kpt_shape in a data.yaml; if they end in a score, they are not ground truth",
          v.size());
  require_fractions(form == Form::kPolygon ? v : v.first(kBox));
  if (form == Form::kPolygon) return polygon_object(v);

  require(v[2] >= 0 && v[3] >= 0, "the box's size is negative");
  Object object{.box = {v[0] - v[2] / 2, v[1] - v[3] / 2, v[2], v[3]}, .area = v[2] * v[3]};
  const std::size_t stride = form == Form::kVisiblePoints ? 3 : 2;
  for (std::size_t i = kBox; i < v.size(); i += stride) {
    const bool labelled = stride == 3 ? v[i + 2] > 0 : is_placed(v[i], v[i + 1]);
    if (labelled) require_fractions(v.subspan(i, 2));
    object.landmarks.push_back({{v[i], v[i + 1]}, labelled});
  }
  return object;
}

Object polygon_object(Values coordinates) {
  Object object;
  Polygon& polygon = object.polygons.emplace_back();
  for (std::size_t i = 0; i < coordinates.size(); i += 2)
    polygon.push_back({coordinates[i], coordinates[i + 1]});
  object.box = bounds_of(polygon);
  object.area = area_of(polygon);
  return object;
}

}  // namespace besra
