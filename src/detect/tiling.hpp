#pragma once

#include <vector>

#include "besra/detection.hpp"
#include "besra/frame.hpp"
#include "detect/sighting.hpp"

namespace besra {

constexpr float kTileOverlap = 0.2F;

/// Throws for a size or an overlap that makes no sense.
void check_tiles(Size tile, float overlap);

/// Cuts an area of an image into overlapping tiles, and puts together what is found in them.
class Tiling {
 public:
  /// Throws past the limit on tiles.
  Tiling(Rect area, Size tile, float overlap);

  /// The whole area, which shows the objects that no tile holds, and then the tiles, if it needs
  /// more than one.
  const std::vector<Rect>& views() const { return views_; }
  const TileGrid& grid() const { return grid_; }

  /// `found` has each view's detections, in pixels of the image. A `limit` of 0 is none.
  Detections merge(std::vector<Detections> found, bool by_class, int limit) const;

 private:
  TileGrid grid_{};
  std::vector<Rect> views_;
};

}  // namespace besra
