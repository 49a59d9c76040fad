#include "detect/mask.hpp"

#include "detect/mask_sampling.hpp"
#include "detect/stages.hpp"

namespace besra {
namespace {

/// Along one axis: the prototype cells that the pixels of a mask sample.
struct Sampling {
  std::vector<MaskTap> taps;  ///< One for each pixel, counted from `first_cell`.
  int first_cell = 0;
  int cells = 0;
};

Sampling sample_axis(const PrototypeAxis& axis, int first_pixel, int pixels) {
  Sampling sampling{.first_cell = axis.tap(first_pixel).before};
  for (int pixel = first_pixel; pixel < first_pixel + pixels; ++pixel) {
    const auto [before, share] = axis.tap(pixel);
    sampling.taps.push_back({before - sampling.first_cell, share});
    sampling.cells = std::min(before + 2, axis.cells) - sampling.first_cell;
  }
  return sampling;
}

/// The part of the source outside of which logit(cell) is nowhere positive.
PixelRect reach_of_mask(const PrototypeAxis& across, const PrototypeAxis& down, const auto& logit) {
  int left = across.cells, top = down.cells, right = -1, bottom = -1;
  for (int cell = 0; cell < down.cells * across.cells; ++cell) {
    if (!(logit(cell) > 0)) continue;
    left = std::min(left, cell % across.cells);
    right = std::max(right, cell % across.cells);
    top = std::min(top, cell / across.cells);
    bottom = cell / across.cells;
  }
  return pixels_near_cells(across, down, left, top, right, bottom);
}

}  // namespace

Mask make_mask(const Prototypes& prototypes, const float* output, std::span<const float> weights,
               const Outline& detected, const Placement& placement) {
  const auto logit = [&, &field = prototypes.field](int cell) {
    return weighted_sum(output + field.at(0, cell, 0), field.channel_stride, weights.data(),
                        static_cast<int>(weights.size()));
  };
  const auto [input_columns, input_rows] = input_axes(placement);
  const PrototypeAxis columns{prototypes.columns, input_columns};
  const PrototypeAxis rows{prototypes.rows, input_rows};
  const auto [left, top, width, height] =
      prototypes.cut_to_box ? pixels_in(detected) : reach_of_mask(columns, rows, logit);
  if (width == 0) return {};
  const Sampling across = sample_axis(columns, left, width);
  const Sampling down = sample_axis(rows, top, height);

  // Each row of cells is widened to the mask's width first.
  std::vector<float> widened(static_cast<std::size_t>(down.cells + 1) * width);
  std::vector<float> logits(across.cells + 1);
  for (int row = 0; row < down.cells; ++row) {
    const int first = (down.first_cell + row) * prototypes.columns + across.first_cell;
    for (int i = 0; i < across.cells; ++i) logits[i] = logit(first + i);
    float* line = &widened[static_cast<std::size_t>(row) * width];
    for (const MaskTap tap : across.taps)
      *line++ = tap.blend(logits[tap.before], logits[tap.before + 1]);
  }

  Mask mask{left, top, width, height,
            std::vector<std::uint8_t>(static_cast<std::size_t>(width) * height)};
  std::uint8_t* pixel = mask.pixels.data();
  for (const MaskTap tap : down.taps) {
    const float* above = &widened[static_cast<std::size_t>(tap.before) * width];
    const float* below = above + width;
    for (int x = 0; x < width; ++x) *pixel++ = tap.blend(above[x], below[x]) > 0 ? 1 : 0;
  }
  return mask;
}

}  // namespace besra
