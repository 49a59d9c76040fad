#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "besra/detection.hpp"
#include "image/canvas.hpp"
#include "image/sampling.hpp"

namespace besra {
namespace {

using Color = Canvas::Color;
using Point = Canvas::Point;

constexpr Color kWhite = {255, 255, 255};
constexpr Color kBlack = {0, 0, 0};
constexpr int kSmallestText = 12;
constexpr float kVisibleKeypoint = 0.5F;

/// The limbs between COCO's 17 keypoints: nose, then left and right eye, ear, shoulder, elbow,
/// wrist, hip, knee and ankle.
constexpr std::array<int, 2> kSkeleton[] = {
    {0, 1}, {0, 2},  {1, 3},  {2, 4},  {3, 5},   {4, 6},   {5, 6},   {5, 7},   {7, 9},
    {6, 8}, {8, 10}, {5, 11}, {6, 12}, {11, 12}, {11, 13}, {13, 15}, {12, 14}, {14, 16}};

/// Hues a golden angle apart, so that no two classes near in number look alike.
Color class_color(int class_id) {
  const double turns = 0.58 + 0.381966 * class_id;
  const double hue = 6 * (turns - std::floor(turns));
  const auto channel = [&](double peak) {
    const double distance = std::abs(std::remainder(hue - peak, 6));
    return static_cast<std::uint8_t>(25 + 220 * std::clamp(2 - distance, 0.0, 1.0));
  };
  return {channel(0), channel(2), channel(4)};
}

/// Sizes in pixels, which grow with the picture so that it reads the same once fitted to a screen.
struct Style {
  int line;
  int text;

  explicit Style(const Canvas& canvas) {
    const double side = std::sqrt(static_cast<double>(canvas.width()) * canvas.height());
    line = static_cast<int>(std::max(std::lround(side / 330), side < 200 ? 1L : 2L));
    text = std::max(static_cast<int>(side / 40), kSmallestText);
  }
};

/// The box in whole pixels, at least one of which is in the picture.
Canvas::Rect pixels_of(const Box& box, const Canvas& canvas) {
  const auto within = [](float value, int low, int high) {
    return static_cast<int>(std::lround(std::fmin(std::fmax(value, low), high)));
  };
  const int left = within(box.x1, 0, canvas.width() - 1);
  const int top = within(box.y1, 0, canvas.height() - 1);
  return {left, top, within(box.x2, left + 1, canvas.width()),
          within(box.y2, top + 1, canvas.height())};
}

int side_of(Canvas::Rect box) { return std::max(box.right - box.left, box.bottom - box.top); }

/// The line lies inside the box, so a box at the picture's edge keeps all four sides.
void draw_box(Canvas& canvas, Canvas::Rect box, int line, Color color) {
  canvas.fill({box.left, box.top, box.right, std::min(box.top + line, box.bottom)}, color);
  canvas.fill({box.left, std::max(box.bottom - line, box.top), box.right, box.bottom}, color);
  canvas.fill({box.left, box.top, std::min(box.left + line, box.right), box.bottom}, color);
  canvas.fill({std::max(box.right - line, box.left), box.top, box.right, box.bottom}, color);
}

void draw_rotated_box(Canvas& canvas, const RotatedBox& box, int line, Color color) {
  const auto corner = [&](int index) {
    const float x = (index == 1 || index == 2 ? box.width : -box.width) / 2;
    const float y = (index >= 2 ? box.height : -box.height) / 2;
    return Point{box.cx + x * std::cos(box.angle) - y * std::sin(box.angle),
                 box.cy + x * std::sin(box.angle) + y * std::cos(box.angle)};
  };
  for (int i = 0; i < 4; ++i) canvas.stroke(corner(i), corner((i + 1) % 4), line, color);
}

void draw_keypoints(Canvas& canvas, const std::vector<Keypoint>& points, int line, Color color) {
  const auto visible = [](const Keypoint& point) { return point.score >= kVisibleKeypoint; };
  if (points.size() == 17) {
    for (const auto& [from, to] : kSkeleton) {
      if (!visible(points[from]) || !visible(points[to])) continue;
      canvas.stroke({points[from].x, points[from].y}, {points[to].x, points[to].y}, line, color);
    }
  }
  for (const Keypoint& point : points) {
    if (!visible(point)) continue;
    canvas.stroke({point.x, point.y}, {point.x, point.y}, 2.0F * line + 2, color);
    canvas.stroke({point.x, point.y}, {point.x, point.y}, 1.0F * line + 1, kWhite);
  }
}

struct Label {
  std::wstring text;
  int text_height = 0;
  Color color{};
  Canvas::Rect rect{};

  int margin() const { return text_height / 5; }
  int width() const { return text_width(text, text_height) + 2 * margin(); }
  int height() const { return text_height + text_height / 8; }
};

/// Small objects get smaller text, and a name too long for the picture loses its end.
Label make_label(const Detection& detection, Canvas::Rect box, const Canvas& canvas,
                 const Style& style) {
  constexpr std::size_t kLongestName = 400;
  std::wstring name =
      code_points(detection.label.empty() ? std::to_string(detection.class_id)
                                          : detection.label.substr(0, kLongestName));
  const std::string id = detection.track_id ? fmt::format(" #{}", *detection.track_id) : "";
  const std::wstring score = code_points(fmt::format("{} {:.2f}", id, detection.score));
  const int smallest = std::max(style.text * 2 / 3, kSmallestText);
  Label label{name + score, std::clamp(side_of(box) / 4, smallest, style.text),
              class_color(detection.class_id)};
  if (label.width() > canvas.width()) label.text_height = smallest;
  while (label.width() > canvas.width() && name.size() > 1) {
    name.pop_back();
    label.text.assign(name).append(L"\u2026").append(score);
  }
  return label;
}

std::int64_t shared_area(Canvas::Rect a, Canvas::Rect b) {
  return std::int64_t{std::max(std::min(a.right, b.right) - std::max(a.left, b.left), 0)} *
         std::max(std::min(a.bottom, b.bottom) - std::max(a.top, b.top), 0);
}

/// The spot along the box's top or bottom edge that hides the least of the labels `placed`.
Canvas::Rect place_label(const Label& label, Canvas::Rect box, const Canvas& canvas,
                         std::span<const Label> placed) {
  const int width = label.width();
  const int height = label.height();
  Canvas::Rect best;
  std::int64_t least = -1;
  for (const int wanted_top : {box.top - height, box.top, box.bottom, box.bottom - height}) {
    for (const int wanted_left : {box.left, box.right - width}) {
      const int left = std::max(std::min(wanted_left, canvas.width() - width), 0);
      const int top = std::max(std::min(wanted_top, canvas.height() - height), 0);
      const Canvas::Rect rect{left, top, left + width, top + height};
      std::int64_t hidden = 0;
      for (const Label& other : placed) hidden += shared_area(rect, other.rect);
      if (hidden == 0) return rect;
      if (least < 0 || hidden < least) std::tie(best, least) = std::pair(rect, hidden);
    }
  }
  return best;
}

void draw_label(Canvas& canvas, const Label& label) {
  const bool light = gray_level(label.color[0], label.color[1], label.color[2]) > 135;
  canvas.fill(label.rect, label.color);
  canvas.paint(render_text(label.text, label.text_height), label.rect.left + label.margin(),
               label.rect.top + (label.height() - label.text_height) / 2, light ? kBlack : kWhite);
}

}  // namespace

void draw(Image& image, const Detections& detections) {
  if (image.pixels().empty()) return;
  Canvas canvas(image);
  const Style style(canvas);
  // In a crowd, full lines and labels would hide the small objects.
  constexpr std::size_t kCrowd = 50;
  const bool is_crowd = detections.size() > kCrowd;
  // Each layer is painted from the worst detection to the best, which so ends up on top.
  const auto worst_first = std::views::reverse(detections.items);
  for (const Detection& detection : worst_first) {
    if (detection.mask) canvas.tint(*detection.mask, class_color(detection.class_id));
  }
  for (const Detection& detection : worst_first) {
    const Color color = class_color(detection.class_id);
    const int line = is_crowd
                         ? std::clamp(side_of(pixels_of(detection.box, canvas)) / 16, 1, style.line)
                         : style.line;
    if (detection.rotated) {
      draw_rotated_box(canvas, *detection.rotated, line, color);
    } else {
      draw_box(canvas, pixels_of(detection.box, canvas), line, color);
    }
    draw_keypoints(canvas, detection.keypoints, style.line, color);
  }

  // Only the best labels are steered around, which keeps the work linear in a crowd.
  constexpr std::size_t kAvoided = 256;
  std::vector<Label> labels;
  for (const Detection& detection : detections) {
    const Canvas::Rect box = pixels_of(detection.box, canvas);
    Label label = make_label(detection, box, canvas, style);
    if (is_crowd && label.width() > 2 * side_of(box)) continue;
    const auto avoided = std::span(labels).first(std::min(labels.size(), kAvoided));
    label.rect = place_label(label, box, canvas, avoided);
    labels.push_back(std::move(label));
  }
  for (const Label& label : std::views::reverse(labels)) draw_label(canvas, label);
}

}  // namespace besra
