#pragma once

#include <array>
#include <cstdint>

#include "besra/detection.hpp"
#include "image/font.hpp"

namespace besra {

/// Paints shapes on an image. Whatever falls outside it is left out.
class Canvas {
 public:
  using Color = std::array<std::uint8_t, 3>;

  /// The pixel (0, 0) spans from 0 to 1 on both axes.
  struct Point {
    float x = 0, y = 0;
  };

  /// Whole pixels, without the right and the bottom ones.
  struct Rect {
    int left = 0, top = 0, right = 0, bottom = 0;
  };

  explicit Canvas(Image& image) : image_(image) {}

  int width() const { return image_.width(); }
  int height() const { return image_.height(); }

  void fill(Rect rect, Color color);
  /// An anti-aliased line with round ends, which is a disc if they coincide.
  void stroke(Point from, Point to, float thickness, Color color);
  void paint(const Coverage& coverage, int left, int top, Color color);
  /// A translucent area with a solid outline.
  void tint(const Mask& mask, Color color);

 private:
  Rect clipped(Rect rect) const;
  void blend(int x, int y, Color color, int opacity);

  Image& image_;
};

}  // namespace besra
