#include <algorithm>
#include <cstring>

#include "image/codecs.hpp"

namespace besra {

Image upright(StoredImage stored) {
  const int orientation = stored.orientation;
  if (orientation < 2 || orientation > 8) return std::move(stored.image);
  const int width = stored.image.width();
  const int height = stored.image.height();
  const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool from_bottom =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool transposed = orientation >= 5;

  const std::uint8_t* origin =
      row_of(stored.image, from_bottom ? height - 1 : 0) + (from_right ? 3 * (width - 1) : 0);
  std::ptrdiff_t x_step = from_right ? -3 : 3;
  std::ptrdiff_t y_step = std::ptrdiff_t{from_bottom ? -3 : 3} * width;
  if (transposed) std::swap(x_step, y_step);

  // In narrow strips, so that a transposed walk finds its rows still in the cache.
  constexpr int kStrip = 64;
  Image result = transposed ? Image(height, width) : Image(width, height);
  const int strip = transposed ? kStrip : width;
  for (int left = 0; left < result.width(); left += strip) {
    const int right = std::min(left + strip, result.width());
    for (int y = 0; y < result.height(); ++y) {
      std::uint8_t* row = row_of(result, y);
      for (int x = left; x < right; ++x)
        std::memcpy(row + 3 * x, origin + y * y_step + x * x_step, 3);
    }
  }
  return result;
}

}  // namespace besra
