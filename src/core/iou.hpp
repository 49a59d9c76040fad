#pragma once

// Intersection over union, for the host and for GPU kernels alike. NVRTC compiles this header too,
// so it uses no library. A box is anything with x1, y1, x2 and y2, all floats or all doubles.

#include "core/anywhere.hpp"

namespace besra {

template <class T>
BESRA_ANYWHERE T over_union(T shared, T area_a, T area_b) {
  return shared > 0 ? shared / (area_a + area_b - shared) : 0;
}

/// The extras are added to every width and every height, where sizes count both end pixels.
template <class Corners, class T = decltype(Corners::x1)>
BESRA_ANYWHERE T shared_area(const Corners& a, const Corners& b, T extra_x = 0, T extra_y = 0) {
  const T width = (a.x2 < b.x2 ? a.x2 : b.x2) - (a.x1 > b.x1 ? a.x1 : b.x1) + extra_x;
  const T height = (a.y2 < b.y2 ? a.y2 : b.y2) - (a.y1 > b.y1 ? a.y1 : b.y1) + extra_y;
  return (width > 0 ? width : 0) * (height > 0 ? height : 0);
}

template <class Corners, class T = decltype(Corners::x1)>
BESRA_ANYWHERE T upright_iou(const Corners& a, const Corners& b, T extra_x = 0, T extra_y = 0) {
  return over_union<T>(shared_area(a, b, extra_x, extra_y),
                       (a.x2 - a.x1 + extra_x) * (a.y2 - a.y1 + extra_y),
                       (b.x2 - b.x1 + extra_x) * (b.y2 - b.y1 + extra_y));
}

}  // namespace besra
