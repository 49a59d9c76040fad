#include "detect/roi_maps.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/limits.hpp"
#include "core/tensor.hpp"
#include "detect/mask_sampling.hpp"

namespace besra {
namespace {

static_assert(PastedAxis::kFar == limits::kImageSide &&
              HeatMapAxis::kLongest == limits::kInputSide);

/// The four cells, and their weights, of one pixel of a resized heat map.
struct PixelTaps {
  std::array<int, 4> cells;
  std::array<float, 4> weights;
};

std::vector<PixelTaps> cubic_taps(const HeatMapAxis& axis) {
  std::vector<PixelTaps> all(axis.pixels());
  for (int pixel = 0; pixel < axis.pixels(); ++pixel) {
    const CubicTaps taps = axis.taps(pixel);
    all[pixel].weights = std::to_array(taps.weights);
    for (int tap = 0; tap < 4; ++tap) all[pixel].cells[tap] = axis.within(taps.first + tap);
  }
  return all;
}

/// The column and the row of the first highest pixel of the resized map.
std::pair<int, int> highest_pixel(const float* map, const RoiMaps& maps,
                                  const std::vector<PixelTaps>& across,
                                  const std::vector<PixelTaps>& down) {
  const std::size_t width = across.size();
  std::vector<float> widened(maps.rows * width);
  std::vector<std::ranges::minmax_result<float>> ranges;
  for (int row = 0; row < maps.rows; ++row, map += maps.columns) {
    const std::span line(&widened[row * width], width);
    for (std::size_t x = 0; x < width; ++x) {
      for (int tap = 0; tap < 4; ++tap)
        line[x] += across[x].weights[tap] * map[across[x].cells[tap]];
    }
    ranges.push_back(std::ranges::minmax(line));
  }
  // Most rows are ruled out by the most that their four lines can add up to.
  std::vector<std::pair<float, int>> bounds;
  for (int y = 0; y < std::ssize(down); ++y) {
    const auto& [cells, weights] = down[y];
    float most = 0;
    for (int tap = 0; tap < 4; ++tap)
      most += weights[tap] * (weights[tap] > 0 ? ranges[cells[tap]].max : ranges[cells[tap]].min);
    if (!std::isnan(most)) bounds.emplace_back(-most, y);
  }
  std::ranges::sort(bounds);
  float best = -INFINITY;
  std::pair<int, int> place{0, 0};
  for (const auto& [negated, y] : bounds) {
    if (-negated < best) break;
    const auto& [cells, weights] = down[y];
    for (std::size_t x = 0; x < width; ++x) {
      float value = 0;
      for (int tap = 0; tap < 4; ++tap) value += weights[tap] * widened[cells[tap] * width + x];
      if (value > best || (value == best && y < place.second)) {
        best = value;
        place = {static_cast<int>(x), y};
      }
    }
  }
  return place;
}

}  // namespace

Mask paste_mask(const RoiMaps& maps, std::span<const float> values, const Outline& area, int width,
                int height) {
  const bool in_whole_pixels = maps.kind == RoiMaps::kResizedMask;
  const auto across = PastedAxis::over(area.x1, area.x2, maps.columns, width, in_whole_pixels);
  const auto down = PastedAxis::over(area.y1, area.y2, maps.rows, height, in_whole_pixels);
  const PixelRect rect = pixels_under(across, down);
  if (rect.width == 0) return {};
  Mask mask{rect.left, rect.top, rect.width, rect.height};
  std::vector<MaskTap> columns(rect.width);
  for (int x = 0; x < rect.width; ++x) columns[x] = across.tap(rect.left + x);

  // Each row of cells is widened to the mask's width first.
  constexpr int kBlock = 16;  // Loops of this fixed length become vector code on every target.
  const std::size_t stride = round_up(mask.width, kBlock);
  std::vector<float> widened((maps.rows + 3) * stride);
  std::vector<float> bordered(maps.columns + 3);
  for (int row = 0; row < maps.rows; ++row) {
    std::ranges::copy(values.subspan(static_cast<std::size_t>(row) * maps.columns, maps.columns),
                      bordered.begin() + 1);
    float* line = &widened[(row + 1) * stride];
    for (const MaskTap tap : columns)
      *line++ = tap.blend(bordered[tap.before], bordered[tap.before + 1]);
  }
  // A row's last block runs over into the next row, or into spare bytes after the last.
  const std::size_t size = static_cast<std::size_t>(rect.width) * rect.height;
  mask.pixels.resize(size + kBlock);
  std::uint8_t* pixel = mask.pixels.data();
  for (int y = rect.top; y < rect.bottom(); ++y) {
    const MaskTap tap = down.tap(y);
    const float* above = &widened[tap.before * stride];
    const float* below = above + stride;
    for (std::size_t x = 0; x < stride; x += kBlock) {
      std::array<std::uint8_t, kBlock> block;
      for (int i = 0; i < kBlock; ++i)
        block[i] = tap.blend(above[x + i], below[x + i]) > 0.5F ? 1 : 0;
      std::memcpy(pixel + x, block.data(), kBlock);
    }
    pixel += mask.width;
  }
  mask.pixels.resize(size);
  return mask;
}

std::vector<Keypoint> find_peaks(const RoiMaps& maps, std::span<const float> values,
                                 const Outline& box) {
  const HeatMapAxis columns(box.x1, box.x2, maps.columns, maps.density_x);
  const HeatMapAxis rows(box.y1, box.y2, maps.rows, maps.density_y);
  const std::vector<PixelTaps> across = cubic_taps(columns);
  const std::vector<PixelTaps> down = cubic_taps(rows);

  std::vector<Keypoint> points;
  const std::size_t each = static_cast<std::size_t>(maps.rows) * maps.columns;
  for (; values.size() >= each; values = values.subspan(each)) {
    const auto [x, y] = highest_pixel(values.data(), maps, across, down);
    points.push_back({columns.centre_of(x), rows.centre_of(y)});
  }
  return points;
}

}  // namespace besra
