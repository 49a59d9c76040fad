#include "detect/roi_maps.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/limits.hpp"
#include "core/tensor.hpp"

namespace besra {
namespace {

/// Along one axis: the pixels that a mask covers, and where each lies in the map with its border.
struct PastedAxis {
  int first_pixel = 0;
  std::vector<float> places;
};

PastedAxis paste_axis(RoiMaps::Kind kind, float low, float high, int cells, int pixels) {
  constexpr auto kFar = static_cast<float>(limits::kImageSide);
  low = std::clamp(low, -kFar, kFar);
  high = std::clamp(high, -kFar, kFar);
  const auto bordered = static_cast<float>(cells + 2);
  // The edges of the map with its border.
  const float middle = (low + high) * 0.5F;
  const float reach = (high - low) * 0.5F * (bordered / static_cast<float>(cells));
  float from = middle - reach;
  float to = middle + reach;
  if (kind == RoiMaps::kResizedMask) {
    from = std::trunc(from);
    to = std::trunc(to) + 1;
    low = from;
    high = to;
  }
  PastedAxis axis{.first_pixel = std::clamp(static_cast<int>(std::floor(low)), 0, pixels)};
  const int end = std::min(static_cast<int>(std::ceil(high)), pixels);
  for (int pixel = axis.first_pixel; pixel < end && to > from; ++pixel) {
    const float place = (static_cast<float>(pixel) + 0.5F - from) * (bordered / (to - from)) - 0.5F;
    axis.places.push_back(std::clamp(place, 0.0F, bordered - 1));
  }
  return axis;
}

/// The four cells, and their weights, of one pixel of a bicubic resize.
struct CubicTaps {
  std::array<int, 4> cells;
  std::array<float, 4> weights;
};

std::vector<CubicTaps> cubic_taps(int cells, int pixels) {
  constexpr float kSharpness = -0.75F;
  std::vector<CubicTaps> taps(pixels);
  const float scale = static_cast<float>(cells) / static_cast<float>(pixels);
  for (int pixel = 0; pixel < pixels; ++pixel) {
    const float place = (static_cast<float>(pixel) + 0.5F) * scale - 0.5F;
    for (int tap = 0; tap < 4; ++tap) {
      const int cell = static_cast<int>(std::floor(place)) - 1 + tap;
      const float d = std::abs(place - static_cast<float>(cell));
      taps[pixel].cells[tap] = std::clamp(cell, 0, cells - 1);
      taps[pixel].weights[tap] = d <= 1 ? ((kSharpness + 2) * d - (kSharpness + 3)) * d * d + 1
                                        : (((d - 5) * d + 8) * d - 4) * kSharpness;
    }
  }
  return taps;
}

/// The column and the row of the first highest pixel of the resized map.
std::pair<int, int> highest_pixel(const float* map, const RoiMaps& maps,
                                  const std::vector<CubicTaps>& across,
                                  const std::vector<CubicTaps>& down) {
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
  const PastedAxis across = paste_axis(maps.kind, area.x1, area.x2, maps.columns, width);
  const PastedAxis down = paste_axis(maps.kind, area.y1, area.y2, maps.rows, height);
  if (across.places.empty() || down.places.empty()) return {};
  Mask mask{across.first_pixel, down.first_pixel, static_cast<int>(across.places.size()),
            static_cast<int>(down.places.size())};

  // Each row of cells is widened to the mask's width first. A place on the far border also reads
  // one cell beyond it, with no weight.
  constexpr int kBlock = 16;  // Loops of this fixed length become vector code on every target.
  const std::size_t stride = round_up(mask.width, kBlock);
  std::vector<float> widened((maps.rows + 3) * stride);
  std::vector<float> bordered(maps.columns + 3);
  for (int row = 0; row < maps.rows; ++row) {
    std::ranges::copy(values.subspan(static_cast<std::size_t>(row) * maps.columns, maps.columns),
                      bordered.begin() + 1);
    float* line = &widened[(row + 1) * stride];
    for (const float place : across.places) {
      const auto before = static_cast<int>(place);
      const float share = place - static_cast<float>(before);
      *line++ = bordered[before] + share * (bordered[before + 1] - bordered[before]);
    }
  }
  // A row's last block runs over into the next row, or into spare bytes after the last.
  const std::size_t size = across.places.size() * down.places.size();
  mask.pixels.resize(size + kBlock);
  std::uint8_t* pixel = mask.pixels.data();
  for (const float place : down.places) {
    const auto before = static_cast<int>(place);
    const float share = place - static_cast<float>(before);
    const float* above = &widened[before * stride];
    const float* below = above + stride;
    for (std::size_t x = 0; x < stride; x += kBlock) {
      std::array<std::uint8_t, kBlock> block;
      for (int i = 0; i < kBlock; ++i)
        block[i] = above[x + i] + share * (below[x + i] - above[x + i]) > 0.5F ? 1 : 0;
      std::memcpy(pixel + x, block.data(), kBlock);
    }
    pixel += mask.width;
  }
  mask.pixels.resize(size);
  return mask;
}

std::vector<Keypoint> find_peaks(const RoiMaps& maps, std::span<const float> values,
                                 const Outline& box) {
  const auto side = [](float length) { return std::clamp<float>(length, 1, limits::kInputSide); };
  const float width = side((box.x2 - box.x1) * maps.density_x);
  const float height = side((box.y2 - box.y1) * maps.density_y);
  // A side of whole pixels may have gained a little on its way through the box's units.
  const auto pixels = [](float length) {
    return static_cast<int>(std::ceil(length * (1 - 1e-6F)));
  };
  const std::vector<CubicTaps> across = cubic_taps(maps.columns, pixels(width));
  const std::vector<CubicTaps> down = cubic_taps(maps.rows, pixels(height));
  const float step_x = width / static_cast<float>(across.size()) / maps.density_x;
  const float step_y = height / static_cast<float>(down.size()) / maps.density_y;

  std::vector<Keypoint> points;
  const std::size_t each = static_cast<std::size_t>(maps.rows) * maps.columns;
  for (; values.size() >= each; values = values.subspan(each)) {
    const auto [x, y] = highest_pixel(values.data(), maps, across, down);
    points.push_back({box.x1 + (static_cast<float>(x) + 0.5F) * step_x,
                      box.y1 + (static_cast<float>(y) + 0.5F) * step_y});
  }
  return points;
}

}  // namespace besra
