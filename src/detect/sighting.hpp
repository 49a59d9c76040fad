#pragma once

// The rules by which the detections of tiles are merged, for the host and for GPU kernels alike.

#include "detect/rescoring.hpp"
#include "detect/to_source.hpp"

namespace besra {

/// The views of an area: the whole of it, and then rows of tiles, unless one tile holds it all.
struct TileGrid {
  PixelRect area;
  int tile_width;
  int tile_height;
  int shared_width;  ///< An object this small is whole in some tile.
  int shared_height;
  int columns;
  int rows;

  BESRA_ANYWHERE int views() const { return columns * rows == 1 ? 1 : 1 + columns * rows; }

  /// The last tile ends with the side, so that all have the same size.
  BESRA_ANYWHERE PixelRect view(int number) const {
    if (number == 0) return area;
    const int left = (number - 1) % columns * (tile_width - shared_width);
    const int top = (number - 1) / columns * (tile_height - shared_height);
    return {area.left + (left + tile_width < area.width ? left : area.width - tile_width),
            area.top + (top + tile_height < area.height ? top : area.height - tile_height),
            tile_width, tile_height};
  }

  /// The whole area, shrunk, only gives a coarser copy of what some tile holds.
  BESRA_ANYWHERE bool is_coarse_copy(const Outline& box, int number) const {
    return number == 0 && views() > 1 && box.x2 - box.x1 < static_cast<float>(shared_width) &&
           box.y2 - box.y1 < static_cast<float>(shared_height);
  }

  /// Whether a side of the view that is not a side of the area may have cut the object short.
  BESRA_ANYWHERE bool is_cut(const Outline& box, int number) const {
    // A model draws the box of a cut object a little short of the edge.
    const float margin =
        1 + 0.01F * static_cast<float>(tile_width < tile_height ? tile_width : tile_height);
    const Outline own = view(number).outline();
    const Outline all = area.outline();
    return (own.x1 > all.x1 && box.x1 < own.x1 + margin) ||
           (own.y1 > all.y1 && box.y1 < own.y1 + margin) ||
           (own.x2 < all.x2 && box.x2 > own.x2 - margin) ||
           (own.y2 < all.y2 && box.y2 > own.y2 - margin);
  }
};

BESRA_ANYWHERE PixelRect around(const PixelRect& a, const PixelRect& b) {
  const int left = a.left < b.left ? a.left : b.left;
  const int top = a.top < b.top ? a.top : b.top;
  return {left, top, (a.right() > b.right() ? a.right() : b.right()) - left,
          (a.bottom() > b.bottom() ? a.bottom() : b.bottom()) - top};
}

BESRA_ANYWHERE Outline around(const Outline& a, const Outline& b) {
  return {fminf(a.x1, b.x1), fminf(a.y1, b.y1), fmaxf(a.x2, b.x2), fmaxf(a.y2, b.y2)};
}

/// The box around both, turned as the larger is.
BESRA_ANYWHERE TurnedBox around(const TurnedBox& first, const TurnedBox& second) {
  const bool is_smaller = first.width * first.height < second.width * second.height;
  const TurnedBox a = is_smaller ? second : first;
  const TurnedBox b = is_smaller ? first : second;
  const float cosine = cosf(a.angle);
  const float sine = sinf(a.angle);
  const float x = (b.cx - a.cx) * cosine + (b.cy - a.cy) * sine;
  const float y = (b.cy - a.cy) * cosine - (b.cx - a.cx) * sine;
  const Outline both =
      around(bounds_of(TurnedBox{x, y, b.width, b.height, b.angle - a.angle}.outline()),
             TurnedBox{0, 0, a.width, a.height, 0}.outline());
  const float width = both.x2 - both.x1;
  const float height = both.y2 - both.y1;
  const float dx = both.x1 + width / 2;
  const float dy = both.y1 + height / 2;
  return {a.cx + dx * cosine - dy * sine, a.cy + dx * sine + dy * cosine, width, height, a.angle};
}

/// A detection in one view, or pieces that were joined, in pixels of the image. They are taken in
/// turn: the whole ones before the cut ones, and then by score. Each meets the first one kept that
/// claims() it, and is then either dropped or joined to it.
struct Sighting {
  /// Boxes from two views show one object if they agree by more than this.
  static constexpr float kSameObject = 0.5F;
  /// A box neither replaces nor reshapes one that scores this many times as much.
  static constexpr float kFarBetter = 2;
  static constexpr int kJoined = -1;

  Outline box;
  int group;  ///< The class, or 0 where classes do not matter.
  int view;   ///< Or kJoined.
  float score;
  bool is_cut;
  bool is_rotated;
  TurnedBox rotated;
  PixelRect seen;  ///< The view, or around the views of the pieces.

  BESRA_ANYWHERE bool claims(const Sighting& later) const {
    return meet(box, later.box) && group == later.group &&
           (view != later.view || view == kJoined) && !(later.score / score > kFarBetter) &&
           is_one_object_with(later);
  }

  /// Whether one that it claims is joined to it, and not dropped.
  BESRA_ANYWHERE bool takes_in(const Sighting& later) const {
    return is_cut && !(later.score / score < 1 / kFarBetter);
  }

  BESRA_ANYWHERE void join(const Sighting& piece) {
    box = around(box, piece.box);
    view = kJoined;
    score = fmaxf(score, piece.score);
    if (is_rotated) rotated = around(rotated, piece.rotated);
    seen = around(seen, piece.seen);
  }

 private:
  BESRA_ANYWHERE Outline shape() const { return is_rotated ? rotated.outline() : box; }

  BESRA_ANYWHERE float iou_of(const Outline& a, const Outline& b) const {
    return is_rotated ? polygon_iou(a, b) : upright_iou(a, b);
  }

  /// A rotated box is shortened to where its long axis is in view.
  BESRA_ANYWHERE Outline part_within(const PixelRect& rect) const {
    const Outline bounds = rect.outline();
    if (!is_rotated) {
      return {fmaxf(box.x1, bounds.x1), fmaxf(box.y1, bounds.y1), fminf(box.x2, bounds.x2),
              fminf(box.y2, bounds.y2)};
    }
    constexpr float kQuarterTurn = 1.57079637F;
    TurnedBox part = rotated;
    if (part.width < part.height) {
      part = {part.cx, part.cy, part.height, part.width, part.angle + kQuarterTurn};
    }
    float from = -part.width / 2;
    float to = part.width / 2;
    const auto keep_between = [&](float low, float high, float slope) {
      if (fabsf(slope) < 1e-6F) return;
      from = fmaxf(from, fminf(low / slope, high / slope));
      to = fminf(to, fmaxf(low / slope, high / slope));
    };
    const float cosine = cosf(part.angle);
    const float sine = sinf(part.angle);
    keep_between(bounds.x1 - part.cx, bounds.x2 - part.cx, cosine);
    keep_between(bounds.y1 - part.cy, bounds.y2 - part.cy, sine);
    part.cx += (from + to) / 2 * cosine;
    part.cy += (from + to) / 2 * sine;
    part.width = to - from;
    return part.outline();
  }

  BESRA_ANYWHERE bool is_one_object_with(const Sighting& other) const {
    const Outline a = shape();
    const Outline b = other.shape();
    const float iou = iou_of(a, b);
    if (iou > kSameObject) return true;
    if (!other.is_cut || iou == 0) return false;
    const float other_area = (b.x2 - b.x1) * (b.y2 - b.y1);
    const float shared = iou * ((a.x2 - a.x1) * (a.y2 - a.y1) + other_area) / (1 + iou);
    if (shared > kSameObject * other_area) return true;
    // Two pieces can only agree where both views looked.
    return is_cut && iou_of(part_within(other.seen), other.part_within(seen)) > kSameObject;
  }
};

}  // namespace besra
