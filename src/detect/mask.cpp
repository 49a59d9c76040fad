#include "detect/mask.hpp"

#include <numeric>

namespace besra {
namespace {

/// Along one axis: the source pixels in a box, and the prototype cells that they sample.
struct Sampling {
  /// Between cells `before` and `before + 1`, counted from `first_cell`.
  struct Tap {
    int before;
    float share;
  };

  int first_pixel = 0;
  std::vector<Tap> taps;  ///< One for each pixel.
  int first_cell = 0;
  int cells = 0;  ///< A tap on the prototypes' last cell also reads one beyond, with no weight.
};

Sampling sample_axis(float low, float high, int cells, int input, int offset, float scale) {
  const float cells_per_pixel = static_cast<float>(cells) / static_cast<float>(input);
  Sampling axis{.first_pixel = static_cast<int>(std::ceil(low))};
  for (int pixel = axis.first_pixel; static_cast<float>(pixel) < high; ++pixel) {
    const float in_input = (static_cast<float>(pixel) + 0.5F) * scale + static_cast<float>(offset);
    const float position =
        std::clamp(in_input * cells_per_pixel - 0.5F, 0.0F, static_cast<float>(cells - 1));
    const int before = static_cast<int>(position);
    if (axis.taps.empty()) axis.first_cell = before;
    axis.taps.push_back({before - axis.first_cell, position - static_cast<float>(before)});
    axis.cells = std::min(before + 2, cells) - axis.first_cell;
  }
  return axis;
}

float weighted_sum(const float* values, int stride, std::span<const float> weights) {
  constexpr int kLanes = 8;
  std::array<float, kLanes> sums{};
  std::size_t done = 0;
  for (; stride == 1 && done + kLanes <= weights.size(); done += kLanes) {
    for (int i = 0; i < kLanes; ++i) sums[i] += values[done + i] * weights[done + i];
  }
  for (; done < weights.size(); ++done) sums[0] += values[done * stride] * weights[done];
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

/// Along one axis: the source pixels that sample any of the cells from `first` to `last`.
std::pair<float, float> reach_of_cells(int first, int last, int cells, int input, int offset,
                                       float scale, int source) {
  const auto pixel_at = [&](int cell) {
    const float centre = (static_cast<float>(cell) + 0.5F) / static_cast<float>(cells);
    const float in_source =
        (centre * static_cast<float>(input) - static_cast<float>(offset)) / scale;
    return std::clamp(std::round(in_source), 0.0F, static_cast<float>(source));
  };
  return {pixel_at(first - 1), pixel_at(last + 1)};
}

/// The part of the source outside of which the weighted sum is nowhere positive.
Outline reach_of_mask(const Prototypes& prototypes, const float* output,
                      std::span<const float> weights, const Placement& placement) {
  const auto& [field, rows, columns, cut_to_box] = prototypes;
  int left = columns, top = rows, right = -1, bottom = -1;
  for (int cell = 0; cell < rows * columns; ++cell) {
    if (!(weighted_sum(output + field.at(0, cell, 0), field.channel_stride, weights) > 0)) continue;
    left = std::min(left, cell % columns);
    right = std::max(right, cell % columns);
    top = std::min(top, cell / columns);
    bottom = cell / columns;
  }
  if (right < 0) return {};
  const auto [x1, x2] = reach_of_cells(left, right, columns, placement.input.width, placement.left,
                                       placement.scale_x, placement.source.width);
  const auto [y1, y2] = reach_of_cells(top, bottom, rows, placement.input.height, placement.top,
                                       placement.scale_y, placement.source.height);
  return {x1, y1, x2, y2};
}

}  // namespace

Mask make_mask(const Prototypes& prototypes, const float* output, std::span<const float> weights,
               const Outline& detected, const Placement& placement) {
  const Outline box =
      prototypes.cut_to_box ? detected : reach_of_mask(prototypes, output, weights, placement);
  const Sampling across = sample_axis(box.x1, box.x2, prototypes.columns, placement.input.width,
                                      placement.left, placement.scale_x);
  const Sampling down = sample_axis(box.y1, box.y2, prototypes.rows, placement.input.height,
                                    placement.top, placement.scale_y);
  if (across.taps.empty() || down.taps.empty()) return {};
  const int width = static_cast<int>(across.taps.size());
  const int height = static_cast<int>(down.taps.size());

  // Each row of cells is widened to the mask's width first.
  std::vector<float> widened(static_cast<std::size_t>(down.cells + 1) * width);
  std::vector<float> logits(across.cells + 1);
  const Field& field = prototypes.field;
  for (int row = 0; row < down.cells; ++row) {
    const int first = (down.first_cell + row) * prototypes.columns + across.first_cell;
    for (int i = 0; i < across.cells; ++i) {
      logits[i] = weighted_sum(output + field.at(0, first + i, 0), field.channel_stride, weights);
    }
    float* line = &widened[static_cast<std::size_t>(row) * width];
    for (const auto [before, share] : across.taps) {
      *line++ = logits[before] + share * (logits[before + 1] - logits[before]);
    }
  }

  Mask mask{across.first_pixel, down.first_pixel, width, height,
            std::vector<std::uint8_t>(static_cast<std::size_t>(width) * height)};
  std::uint8_t* pixel = mask.pixels.data();
  for (const auto [before, share] : down.taps) {
    const float* above = &widened[static_cast<std::size_t>(before) * width];
    const float* below = above + width;
    for (int x = 0; x < width; ++x) *pixel++ = above[x] + share * (below[x] - above[x]) > 0 ? 1 : 0;
  }
  return mask;
}

}  // namespace besra
