#pragma once

// Where the pixels of a mask or a resized heat map lie among a network's cells, for the host and
// for GPU kernels alike.

#include "detect/to_source.hpp"

namespace besra {

template <class T>
BESRA_ANYWHERE T clamped(T x, T low, T high) {
  return x < low ? low : high < x ? high : x;
}

/// A place between cells `before` and `before + 1`.
struct MaskTap {
  int before;
  float share;

  BESRA_ANYWHERE static MaskTap at(float place) {
    const int before = static_cast<int>(place);
    return {before, place - static_cast<float>(before)};
  }
  BESRA_ANYWHERE float blend(float first, float second) const {
    return first + share * (second - first);
  }
};

/// All zeros if it has no pixel.
BESRA_ANYWHERE PixelRect rect_between(int left, int top, int right, int bottom) {
  if (right <= left || bottom <= top) return {};
  return {left, top, right - left, bottom - top};
}

/// The pixels of a mask that is cut to `box`.
BESRA_ANYWHERE PixelRect pixels_in(const Outline& box) {
  return rect_between(static_cast<int>(ceilf(box.x1)), static_cast<int>(ceilf(box.y1)),
                      static_cast<int>(ceilf(box.x2)), static_cast<int>(ceilf(box.y2)));
}

/// A sum of products in eight parts, which suits vector units.
class DotProduct {
 public:
  static constexpr int kLanes = 8;

  BESRA_ANYWHERE void add_lanes(const float* values, const float* weights) {
    for (int i = 0; i < kLanes; ++i) sums_[i] += values[i] * weights[i];
  }
  BESRA_ANYWHERE void add(float value, float weight) { sums_[0] += value * weight; }
  BESRA_ANYWHERE float total() const {
    float total = 0;
    for (const float sum : sums_) total += sum;
    return total;
  }

 private:
  float sums_[kLanes] = {};
};

BESRA_ANYWHERE float weighted_sum(const float* values, int stride, const float* weights,
                                  int count) {
  DotProduct sum;
  int done = 0;
  for (; stride == 1 && done + DotProduct::kLanes <= count; done += DotProduct::kLanes) {
    sum.add_lanes(values + done, weights + done);
  }
  for (; done < count; ++done) sum.add(values[done * stride], weights[done]);
  return sum.total();
}

/// One axis of prototypes, which cover the whole input.
struct PrototypeAxis {
  int cells;
  InputAxis input;

  /// A tap on the last cell also reads one beyond, with no weight.
  BESRA_ANYWHERE MaskTap tap(int pixel) const {
    const float cells_per_pixel = static_cast<float>(cells) / static_cast<float>(input.length);
    const float in_input =
        (static_cast<float>(pixel) + 0.5F) * input.scale + static_cast<float>(input.offset);
    return MaskTap::at(
        clamped(in_input * cells_per_pixel - 0.5F, 0.0F, static_cast<float>(cells - 1)));
  }

  /// The source pixel at a cell's centre.
  BESRA_ANYWHERE int pixel_at(int cell) const {
    const float centre = (static_cast<float>(cell) + 0.5F) / static_cast<float>(cells);
    const float in_source =
        (centre * static_cast<float>(input.length) - static_cast<float>(input.offset)) /
        input.scale;
    return static_cast<int>(clamped(roundf(in_source), 0.0F, static_cast<float>(input.source)));
  }
};

/// The source pixels that sample any of the cells from `left` to `right` and `top` to `bottom`.
BESRA_ANYWHERE PixelRect pixels_near_cells(const PrototypeAxis& across, const PrototypeAxis& down,
                                           int left, int top, int right, int bottom) {
  if (right < left) return {};
  return rect_between(across.pixel_at(left - 1), down.pixel_at(top - 1), across.pixel_at(right + 1),
                      down.pixel_at(bottom + 1));
}

/// One axis of a detection's own map, with a border of one cell, where it is pasted in the source.
struct PastedAxis {
  static constexpr float kFar = 1 << 20;  ///< No image is larger.

  int first_pixel;
  int end_pixel;
  float from;  ///< The edges of the border.
  float to;
  float bordered;  ///< Cells.

  /// The map covers `low` to `high`, of an image with that many pixels.
  BESRA_ANYWHERE static PastedAxis over(float low, float high, int cells, int pixels,
                                        bool in_whole_pixels) {
    low = clamped(low, -kFar, kFar);
    high = clamped(high, -kFar, kFar);
    const auto bordered = static_cast<float>(cells + 2);
    const float middle = (low + high) * 0.5F;
    const float reach = (high - low) * 0.5F * (bordered / static_cast<float>(cells));
    float from = middle - reach;
    float to = middle + reach;
    if (in_whole_pixels) {
      low = from = truncf(from);
      high = to = truncf(to) + 1;
    }
    return {clamped(static_cast<int>(floorf(low)), 0, pixels),
            to > from ? clamped(static_cast<int>(ceilf(high)), 0, pixels) : 0, from, to, bordered};
  }

  /// A tap on the far border also reads one cell beyond, with no weight.
  BESRA_ANYWHERE MaskTap tap(int pixel) const {
    const float place = (static_cast<float>(pixel) + 0.5F - from) * (bordered / (to - from)) - 0.5F;
    return MaskTap::at(clamped(place, 0.0F, bordered - 1));
  }
};

BESRA_ANYWHERE PixelRect pixels_under(const PastedAxis& across, const PastedAxis& down) {
  return rect_between(across.first_pixel, down.first_pixel, across.end_pixel, down.end_pixel);
}

/// The weights of four cells in a row for one pixel of a bicubic resize.
struct CubicTaps {
  int first;  ///< Cells outside the map are those of its edge.
  float weights[4];
};

/// One axis of a heat map that is resized to its box.
class HeatMapAxis {
 public:
  static constexpr float kLongest = 16384;  ///< No input is larger.

  /// The box reaches from `low` to `high`, and gets `density` pixels for each of its units.
  BESRA_ANYWHERE HeatMapAxis(float low, float high, int cells, float density)
      : low_(low), cells_(cells) {
    const float length = clamped((high - low) * density, 1.0F, kLongest);
    // A side of whole pixels may have gained a little on its way through the box's units.
    pixels_ = static_cast<int>(ceilf(length * (1 - 1e-6F)));
    step_ = length / static_cast<float>(pixels_) / density;
  }

  BESRA_ANYWHERE int pixels() const { return pixels_; }
  BESRA_ANYWHERE int within(int cell) const { return clamped(cell, 0, cells_ - 1); }
  /// In the box's units.
  BESRA_ANYWHERE float centre_of(int pixel) const {
    return low_ + (static_cast<float>(pixel) + 0.5F) * step_;
  }

  BESRA_ANYWHERE CubicTaps taps(int pixel) const {
    constexpr float kSharpness = -0.75F;
    const float scale = static_cast<float>(cells_) / static_cast<float>(pixels_);
    const float place = (static_cast<float>(pixel) + 0.5F) * scale - 0.5F;
    CubicTaps taps{static_cast<int>(floorf(place)) - 1, {}};
    for (int tap = 0; tap < 4; ++tap) {
      const float d = fabsf(place - static_cast<float>(taps.first + tap));
      taps.weights[tap] = d <= 1 ? ((kSharpness + 2) * d - (kSharpness + 3)) * d * d + 1
                                 : (((d - 5) * d + 8) * d - 4) * kSharpness;
    }
    return taps;
  }

 private:
  float low_;
  int cells_;
  int pixels_;
  float step_;
};

}  // namespace besra
