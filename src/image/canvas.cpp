#include "image/canvas.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"

namespace besra {
namespace {

int pixel_within(double coordinate, int size) {
  return static_cast<int>(std::clamp<double>(coordinate, 0, size));
}

}  // namespace

Canvas::Rect Canvas::clipped(Rect rect) const {
  return {std::max(rect.left, 0), std::max(rect.top, 0), std::min(rect.right, width()),
          std::min(rect.bottom, height())};
}

void Canvas::blend(int x, int y, Color color, int opacity) {
  std::uint8_t* pixel = &image_.pixels()[3 * (static_cast<std::size_t>(y) * width() + x)];
  for (int c = 0; c < 3; ++c) {
    pixel[c] = (pixel[c] * (255 - opacity) + color[c] * opacity + 127) / 255;
  }
}

void Canvas::fill(Rect rect, Color color) {
  rect = clipped(rect);
  for (int y = rect.top; y < rect.bottom; ++y) {
    for (int x = rect.left; x < rect.right; ++x) blend(x, y, color, 255);
  }
}

void Canvas::stroke(Point from, Point to, float thickness, Color color) {
  const double dx = double{to.x} - from.x;
  const double dy = double{to.y} - from.y;
  if (!std::isfinite(dx + dy)) return;
  const double length_squared = std::max(dx * dx + dy * dy, 1e-12);
  const double reach = thickness / 2 + 0.5;
  const int top = pixel_within(std::min(from.y, to.y) - reach, height());
  const int bottom = pixel_within(std::max(from.y, to.y) + reach + 1, height());
  for (int y = top; y < bottom; ++y) {
    // Only the part of the line that passes within reach of this row can touch it.
    const double down = y + 0.5 - from.y;
    const double x1 = from.x + dx * (dy == 0 ? 0 : std::clamp((down - reach) / dy, 0.0, 1.0));
    const double x2 = from.x + dx * (dy == 0 ? 1 : std::clamp((down + reach) / dy, 0.0, 1.0));
    const int right = pixel_within(std::max(x1, x2) + reach + 1, width());
    for (int x = pixel_within(std::min(x1, x2) - reach, width()); x < right; ++x) {
      const double across = x + 0.5 - from.x;
      const double along = std::clamp((across * dx + down * dy) / length_squared, 0.0, 1.0);
      const double distance = std::hypot(across - along * dx, down - along * dy);
      blend(x, y, color, static_cast<int>(255 * std::clamp(reach - distance, 0.0, 1.0)));
    }
  }
}

void Canvas::paint(const Coverage& coverage, int left, int top, Color color) {
  const Rect rect = clipped({left, top, left + coverage.width, top + coverage.height});
  for (int y = rect.top; y < rect.bottom; ++y) {
    const std::size_t row = static_cast<std::size_t>(y - top) * coverage.width;
    for (int x = rect.left; x < rect.right; ++x)
      blend(x, y, color, coverage.values[row + x - left]);
  }
}

void Canvas::tint(const Mask& mask, Color color) {
  constexpr int kOpacity = 110;
  require(mask.width >= 0 && std::ssize(mask.pixels) == std::int64_t{mask.width} * mask.height,
          ErrorCode::kInvalidArgument, "a mask of {}x{} has {} pixels", mask.width, mask.height,
          mask.pixels.size());
  const auto covers = [&](std::int64_t x, std::int64_t y) {
    x -= mask.left;
    y -= mask.top;
    return x >= 0 && x < mask.width && y >= 0 && y < mask.height &&
           mask.pixels[y * mask.width + x] != 0;
  };
  const int right = pixel_within(static_cast<double>(mask.left) + mask.width, width());
  const int bottom = pixel_within(static_cast<double>(mask.top) + mask.height, height());
  for (int y = std::max(mask.top, 0); y < bottom; ++y) {
    for (int x = std::max(mask.left, 0); x < right; ++x) {
      if (!covers(x, y)) continue;
      const bool inner =
          covers(x - 1, y) && covers(x + 1, y) && covers(x, y - 1) && covers(x, y + 1);
      blend(x, y, color, inner ? kOpacity : 255);
    }
  }
}

}  // namespace besra
