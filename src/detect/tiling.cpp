#include "detect/tiling.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numbers>

#include "core/error.hpp"
#include "core/limits.hpp"
#include "detect/overlap.hpp"

namespace besra {
namespace {

/// Boxes from two views show one object if they agree by more than this.
constexpr float kSameObject = 0.5F;
/// A box neither replaces nor reshapes one that scores this many times as much.
constexpr float kFarBetter = 2;

/// The last tile ends with the side, so that all have the same size.
std::vector<int> starts_along(int side, int tile, int shared) {
  std::vector<int> starts;
  for (int start = 0; start + tile < side; start += tile - shared) starts.push_back(start);
  starts.push_back(side - tile);
  return starts;
}

struct Sighting {
  Detection detection;
  std::size_t view;
  Rect seen;  ///< The view, or around the views of the pieces that it was joined from.
  bool is_cut;
};

Outline outline_of(const Detection& d) {
  if (!d.rotated) return {d.box.x1, d.box.y1, d.box.x2, d.box.y2};
  const auto [x, y, width, height, angle] = *d.rotated;
  return {x - width / 2, y - height / 2, x + width / 2, y + height / 2, angle};
}

float area_of(const Outline& box) { return (box.x2 - box.x1) * (box.y2 - box.y1); }

/// A rotated box is shortened to where its long axis is in view.
Outline part_within(const Detection& d, const Rect& view) {
  const Box bounds{float(view.left), float(view.top), float(view.left + view.width),
                   float(view.top + view.height)};
  if (!d.rotated) {
    return {std::max(d.box.x1, bounds.x1), std::max(d.box.y1, bounds.y1),
            std::min(d.box.x2, bounds.x2), std::min(d.box.y2, bounds.y2)};
  }
  auto [x, y, length, breadth, angle] = *d.rotated;
  if (length < breadth) {
    std::swap(length, breadth);
    angle += std::numbers::pi_v<float> / 2;
  }
  float from = -length / 2;
  float to = length / 2;
  const auto keep_between = [&](float low, float high, float slope) {
    if (std::abs(slope) < 1e-6F) return;
    from = std::max(from, std::min(low / slope, high / slope));
    to = std::min(to, std::max(low / slope, high / slope));
  };
  keep_between(bounds.x1 - x, bounds.x2 - x, std::cos(angle));
  keep_between(bounds.y1 - y, bounds.y2 - y, std::sin(angle));
  x += (from + to) / 2 * std::cos(angle);
  y += (from + to) / 2 * std::sin(angle);
  return {x - (to - from) / 2, y - breadth / 2, x + (to - from) / 2, y + breadth / 2, angle};
}

bool are_one_object(const Sighting& kept, const Sighting& other) {
  const Outline a = outline_of(kept.detection);
  const Outline b = outline_of(other.detection);
  const OverlapRule rule{kept.detection.rotated ? Overlap::kPolygon : Overlap::kIou};
  const float iou = overlap_of(rule, a, b);
  if (iou > kSameObject) return true;
  if (!other.is_cut || iou == 0) return false;
  const float shared = iou * (area_of(a) + area_of(b)) / (1 + iou);
  if (shared > kSameObject * area_of(b)) return true;
  // Two pieces can only agree where both views looked.
  return kept.is_cut && overlap_of(rule, part_within(kept.detection, other.seen),
                                   part_within(other.detection, kept.seen)) > kSameObject;
}

Rect around(const Rect& a, const Rect& b) {
  const int left = std::min(a.left, b.left);
  const int top = std::min(a.top, b.top);
  return {left, top, std::max(a.left + a.width, b.left + b.width) - left,
          std::max(a.top + a.height, b.top + b.height) - top};
}

/// The box around both, turned as the larger is.
RotatedBox around(RotatedBox a, RotatedBox b) {
  if (a.width * a.height < b.width * b.height) std::swap(a, b);
  const float cosine = std::cos(a.angle);
  const float sine = std::sin(a.angle);
  const float x = (b.cx - a.cx) * cosine + (b.cy - a.cy) * sine;
  const float y = (b.cy - a.cy) * cosine - (b.cx - a.cx) * sine;
  const Outline other = bounds_of(
      {x - b.width / 2, y - b.height / 2, x + b.width / 2, y + b.height / 2, b.angle - a.angle});
  const float left = std::min(other.x1, -a.width / 2);
  const float top = std::min(other.y1, -a.height / 2);
  const float width = std::max(other.x2, a.width / 2) - left;
  const float height = std::max(other.y2, a.height / 2) - top;
  const float dx = left + width / 2;
  const float dy = top + height / 2;
  return {a.cx + dx * cosine - dy * sine, a.cy + dx * sine + dy * cosine, width, height, a.angle};
}

Mask either(const Mask& a, const Mask& b) {
  const auto [left, top, width, height] =
      around(Rect{a.left, a.top, a.width, a.height}, Rect{b.left, b.top, b.width, b.height});
  Mask both{left, top, width, height, std::vector<std::uint8_t>(std::int64_t{width} * height)};
  for (const Mask* part : {&a, &b}) {
    for (std::int64_t y = 0; y < part->height; ++y) {
      std::uint8_t* row = both.pixels.data() + (part->top - top + y) * width + part->left - left;
      for (int x = 0; x < part->width; ++x) row[x] |= part->pixels[y * part->width + x];
    }
  }
  return both;
}

void join(Sighting& kept, const Sighting& piece) {
  Detection& d = kept.detection;
  const Detection& other = piece.detection;
  d.box = {std::min(d.box.x1, other.box.x1), std::min(d.box.y1, other.box.y1),
           std::max(d.box.x2, other.box.x2), std::max(d.box.y2, other.box.y2)};
  d.score = std::max(d.score, other.score);
  if (d.rotated && other.rotated) d.rotated = around(*d.rotated, *other.rotated);
  if (d.mask && other.mask) d.mask = either(*d.mask, *other.mask);
  for (std::size_t i = 0; i < std::min(d.keypoints.size(), other.keypoints.size()); ++i) {
    if (other.keypoints[i].score > d.keypoints[i].score) d.keypoints[i] = other.keypoints[i];
  }
  kept.seen = around(kept.seen, piece.seen);
}

/// The objects so far, filed by place, so that a sighting meets only its neighbours.
class Objects {
 public:
  Objects(Size cell, bool by_class) : cell_(cell), by_class_(by_class) {}

  void add(Sighting sighting) {
    for (bool grew = true; std::exchange(grew, false);) {
      for (const std::size_t index : near(sighting)) {
        std::optional<Sighting>& kept = kept_[index];
        if (!kept || kept->view == sighting.view || !are_one_object(*kept, sighting)) continue;
        const float ratio = sighting.detection.score / kept->detection.score;
        if (ratio > kFarBetter) continue;
        if (!kept->is_cut || ratio < 1 / kFarBetter) return;
        // The joined pieces may now reach a third.
        join(*kept, sighting);
        sighting = *std::exchange(kept, std::nullopt);
        sighting.view = kJoined - index;
        grew = true;
        break;
      }
    }
    for (const Cell& cell : cells_of(sighting)) cells_[cell].push_back(kept_.size());
    kept_.emplace_back(std::move(sighting));
  }

  std::vector<Detection> take() {
    std::vector<Detection> all;
    for (std::optional<Sighting>& kept : kept_) {
      if (kept) all.push_back(std::move(kept->detection));
    }
    return all;
  }

 private:
  using Cell = std::array<int, 3>;  ///< Class, column and row.
  static constexpr std::size_t kJoined = std::numeric_limits<std::size_t>::max();

  std::vector<Cell> cells_of(const Sighting& sighting) const {
    const Box& box = sighting.detection.box;
    std::vector<Cell> cells;
    for (int y = static_cast<int>(box.y1) / cell_.height; y * cell_.height <= box.y2; ++y) {
      for (int x = static_cast<int>(box.x1) / cell_.width; x * cell_.width <= box.x2; ++x)
        cells.push_back({by_class_ ? sighting.detection.class_id : 0, x, y});
    }
    return cells;
  }

  std::vector<std::size_t> near(const Sighting& sighting) {
    std::vector<std::size_t> indices;
    for (const Cell& cell : cells_of(sighting))
      std::ranges::copy(cells_[cell], std::back_inserter(indices));
    std::ranges::sort(indices);
    return indices;
  }

  Size cell_;
  bool by_class_;
  std::vector<std::optional<Sighting>> kept_;
  std::map<Cell, std::vector<std::size_t>> cells_;
};

}  // namespace

void check_tiles(Size tile, float overlap) {
  require(tile.width > 0 && tile.height > 0, ErrorCode::kInvalidArgument, "a tile cannot be {}x{}",
          tile.width, tile.height);
  require(overlap >= 0 && overlap <= 0.9F, ErrorCode::kInvalidArgument,
          "the tile overlap must be from 0 to 0.9, not {}", overlap);
}

Tiling::Tiling(Rect area, Size tile, float overlap)
    : views_{area}, tile_{std::min(tile.width, area.width), std::min(tile.height, area.height)} {
  check_tiles(tile, overlap);
  shared_ = {static_cast<int>(overlap * tile_.width), static_cast<int>(overlap * tile_.height)};
  const std::vector<int> lefts = starts_along(area.width, tile_.width, shared_.width);
  const std::vector<int> tops = starts_along(area.height, tile_.height, shared_.height);
  const std::int64_t count = std::ssize(lefts) * std::ssize(tops);
  require(count <= limits::kTiles, ErrorCode::kLimitExceeded,
          "{} tiles are past the limit of {}: choose larger ones", count, limits::kTiles);
  if (count == 1) return;
  for (const int top : tops) {
    for (const int left : lefts)
      views_.push_back({area.left + left, area.top + top, tile_.width, tile_.height});
  }
}

bool Tiling::is_cut(const Box& box, const Rect& view) const {
  // A model draws the box of a cut object a little short of the edge.
  const float margin = 1 + 0.01F * std::min(tile_.width, tile_.height);
  const Rect& area = views_.front();
  const int right = view.left + view.width;
  const int bottom = view.top + view.height;
  return (view.left > area.left && box.x1 < view.left + margin) ||
         (view.top > area.top && box.y1 < view.top + margin) ||
         (right < area.left + area.width && box.x2 > right - margin) ||
         (bottom < area.top + area.height && box.y2 > bottom - margin);
}

Detections Tiling::merge(std::vector<Detections> found, bool by_class, int limit) const {
  if (views_.size() == 1) return std::move(found.front());
  Detections all{.width = found.front().width, .height = found.front().height};
  std::vector<Sighting> sightings;
  for (std::size_t view = 0; view < views_.size(); ++view) {
    all.truncated |= found[view].truncated;
    for (Detection& d : found[view].items) {
      const Box box = d.box;
      // The whole area, shrunk, only gives a coarser copy of these.
      if (view == 0 && box.x2 - box.x1 < shared_.width && box.y2 - box.y1 < shared_.height)
        continue;
      sightings.push_back({std::move(d), view, views_[view], is_cut(box, views_[view])});
    }
  }
  std::ranges::stable_sort(sightings, {}, [](const Sighting& sighting) {
    return std::pair(sighting.is_cut, -sighting.detection.score);
  });
  Objects objects(tile_, by_class);
  for (Sighting& sighting : sightings) objects.add(std::move(sighting));

  all.items = objects.take();
  std::ranges::stable_sort(all.items, std::greater(), &Detection::score);
  if (limit > 0 && std::ssize(all) > limit) {
    all.items.resize(limit);
    all.truncated = true;
  }
  return all;
}

}  // namespace besra
