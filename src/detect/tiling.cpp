#include "detect/tiling.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <utility>

#include "core/error.hpp"
#include "core/limits.hpp"

namespace besra {
namespace {

/// The sighting holds the box and the score, and the detection the rest.
struct Object {
  Sighting sighting;
  Detection detection;
};

Mask either(const Mask& a, const Mask& b) {
  const auto [left, top, width, height] = around(PixelRect{a.left, a.top, a.width, a.height},
                                                 PixelRect{b.left, b.top, b.width, b.height});
  Mask both{left, top, width, height, std::vector<std::uint8_t>(std::int64_t{width} * height)};
  for (const Mask* part : {&a, &b}) {
    for (std::int64_t y = 0; y < part->height; ++y) {
      std::uint8_t* row = both.pixels.data() + (part->top - top + y) * width + part->left - left;
      for (int x = 0; x < part->width; ++x) row[x] |= part->pixels[y * part->width + x];
    }
  }
  return both;
}

void join(Object& kept, const Object& piece) {
  kept.sighting.join(piece.sighting);
  Detection& d = kept.detection;
  const Detection& other = piece.detection;
  if (d.mask && other.mask) d.mask = either(*d.mask, *other.mask);
  for (std::size_t i = 0; i < std::min(d.keypoints.size(), other.keypoints.size()); ++i) {
    if (other.keypoints[i].score > d.keypoints[i].score) d.keypoints[i] = other.keypoints[i];
  }
}

/// The objects so far, filed by place, so that a sighting meets only its neighbours.
class Objects {
 public:
  explicit Objects(Size cell) : cell_(cell) {}

  void add(Object object) {
    for (bool grew = true; std::exchange(grew, false);) {
      for (const std::size_t index : near(object.sighting)) {
        std::optional<Object>& kept = kept_[index];
        if (!kept || !kept->sighting.claims(object.sighting)) continue;
        if (!kept->sighting.takes_in(object.sighting)) return;
        // The joined pieces may now reach a third.
        join(*kept, object);
        object = *std::exchange(kept, std::nullopt);
        grew = true;
        break;
      }
    }
    for (const Cell& cell : cells_of(object.sighting)) cells_[cell].push_back(kept_.size());
    kept_.emplace_back(std::move(object));
  }

  std::vector<Detection> take() {
    std::vector<Detection> all;
    for (std::optional<Object>& kept : kept_) {
      if (!kept) continue;
      const Sighting& sighting = kept->sighting;
      Detection& d = all.emplace_back(std::move(kept->detection));
      d.box = {sighting.box.x1, sighting.box.y1, sighting.box.x2, sighting.box.y2};
      d.score = sighting.score;
      if (d.rotated) d.rotated = std::bit_cast<RotatedBox>(sighting.rotated);
    }
    return all;
  }

 private:
  using Cell = std::array<int, 3>;  ///< Group, column and row.

  std::vector<Cell> cells_of(const Sighting& sighting) const {
    const Outline& box = sighting.box;
    std::vector<Cell> cells;
    for (int y = static_cast<int>(box.y1) / cell_.height; y * cell_.height <= box.y2; ++y) {
      for (int x = static_cast<int>(box.x1) / cell_.width; x * cell_.width <= box.x2; ++x)
        cells.push_back({sighting.group, x, y});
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
  std::vector<std::optional<Object>> kept_;
  std::map<Cell, std::vector<std::size_t>> cells_;
};

}  // namespace

void check_tiles(Size tile, float overlap) {
  require(tile.width > 0 && tile.height > 0, ErrorCode::kInvalidArgument, "a tile cannot be {}x{}",
          tile.width, tile.height);
  require(overlap >= 0 && overlap <= 0.9F, ErrorCode::kInvalidArgument,
          "the tile overlap must be from 0 to 0.9, not {}", overlap);
}

Tiling::Tiling(Rect area, Size tile, float overlap) {
  check_tiles(tile, overlap);
  tile = {std::min(tile.width, area.width), std::min(tile.height, area.height)};
  const Size shared{static_cast<int>(overlap * tile.width),
                    static_cast<int>(overlap * tile.height)};
  const auto count_along = [](int side, int length, int step) {
    return 1 + (side - length + step - 1) / step;
  };
  grid_ = {.area = std::bit_cast<PixelRect>(area),
           .tile_width = tile.width,
           .tile_height = tile.height,
           .shared_width = shared.width,
           .shared_height = shared.height,
           .columns = count_along(area.width, tile.width, tile.width - shared.width),
           .rows = count_along(area.height, tile.height, tile.height - shared.height)};
  const std::int64_t count = std::int64_t{grid_.columns} * grid_.rows;
  require(count <= limits::kTiles, ErrorCode::kLimitExceeded,
          "{} tiles are past the limit of {}: choose larger ones", count, limits::kTiles);
  for (int view = 0; view < grid_.views(); ++view)
    views_.push_back(std::bit_cast<Rect>(grid_.view(view)));
}

Detections Tiling::merge(std::vector<Detections> found, bool by_class, int limit) const {
  if (views_.size() == 1) return std::move(found.front());
  Detections all{.width = found.front().width, .height = found.front().height};
  std::vector<Object> seen;
  for (int view = 0; view < grid_.views(); ++view) {
    all.truncated |= found[view].truncated;
    for (Detection& d : found[view].items) {
      const Outline box{d.box.x1, d.box.y1, d.box.x2, d.box.y2};
      if (grid_.is_coarse_copy(box, view)) continue;
      const Sighting sighting{.box = box,
                              .group = by_class ? d.class_id : 0,
                              .view = view,
                              .score = d.score,
                              .is_cut = grid_.is_cut(box, view),
                              .is_rotated = d.rotated.has_value(),
                              .rotated = std::bit_cast<TurnedBox>(d.rotated.value_or(RotatedBox{})),
                              .seen = grid_.view(view)};
      seen.push_back({sighting, std::move(d)});
    }
  }
  std::ranges::stable_sort(seen, {}, [](const Object& object) {
    return std::pair(object.sighting.is_cut, -object.sighting.score);
  });
  Objects objects({grid_.tile_width, grid_.tile_height});
  for (Object& object : seen) objects.add(std::move(object));

  all.items = objects.take();
  std::ranges::stable_sort(all.items, std::greater(), &Detection::score);
  if (limit > 0 && std::ssize(all) > limit) {
    all.items.resize(limit);
    all.truncated = true;
  }
  return all;
}

}  // namespace besra
