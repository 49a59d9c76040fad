#pragma once

// The arithmetic of pre-processing, which every device follows to the bit. Each source pixel first
// becomes 8-bit RGB (or grey); those levels are resized across and then down, to whole levels
// again; and only then are they normalised. It is all integer, because models were trained and
// checked on pictures that OpenCV and Pillow rounded this way. The Gaussian filters alone differ:
// see gaussian_taps.hpp.
// NVRTC compiles this header too, so it uses no library.

#ifdef __CUDACC__
namespace besra {
enum class Interpolation {
  kBilinear,
  kBicubic,
  kNearest,
  kAntialias,
  kAntialiasBicubic,
  kAlignCorners,
  kAsymmetric,
  kNearestExact,
  kGaussian,
  kGaussianScipy
};
}
#else
#include <cmath>

#include "besra/options.hpp"
#endif

namespace besra {

/// With luma = max(Y - y_offset, 0) y_gain + 2^(kBits - 1), and U and V less 128, a channel is
/// (luma + its two products) >> kBits, clamped to 0..255. A chroma sample serves all its pixels.
struct YuvMatrix {
  static constexpr int kBits = 20;
  int y_offset, y_gain, v_to_r, u_to_g, v_to_g, u_to_b;
};

/// 0.299, 0.587 and 0.114 in 15 bits.
constexpr int kGrayWeights[] = {9798, 19235, 3735};

constexpr int gray_level(int r, int g, int b) {
  return (kGrayWeights[0] * r + kGrayWeights[1] * g + kGrayWeights[2] * b + (1 << 14)) >> 15;
}

/// These blend two pixels, and differ only in where they sample.
constexpr bool is_bilinear(Interpolation interpolation) {
  return interpolation == Interpolation::kBilinear ||
         interpolation == Interpolation::kAlignCorners ||
         interpolation == Interpolation::kAsymmetric;
}

/// Whether a pixel's sample lies at its centre, and not at its corner.
constexpr bool has_half_pixels(Interpolation interpolation) {
  return interpolation != Interpolation::kAlignCorners &&
         interpolation != Interpolation::kAsymmetric;
}

constexpr bool is_gaussian(Interpolation interpolation) {
  return interpolation == Interpolation::kGaussian ||
         interpolation == Interpolation::kGaussianScipy;
}

/// Pillow's filters widen as they shrink.
constexpr bool is_antialiased(Interpolation interpolation) {
  return interpolation == Interpolation::kAntialias ||
         interpolation == Interpolation::kAntialiasBicubic;
}

/// How far such a filter reaches, before it is widened.
constexpr int support_of(Interpolation interpolation) {
  return interpolation == Interpolation::kAntialiasBicubic ? 2 : 1;
}

/// For the others, whose count does not grow with the ratio.
constexpr int fixed_tap_count(Interpolation interpolation) {
  if (interpolation == Interpolation::kBicubic) return 4;
  return is_bilinear(interpolation) ? 2 : 1;
}

struct ResizedAxis {
  int source;
  int resized;
  int taps;     ///< For each resized position.
  double step;  ///< Source pixels from one resized position to the next.
};

/// Which source positions make one position of a resized axis: tap t reads first() + t, clamped to
/// the source. A weight of one is 2^22 if antialiased, and otherwise 2^11.
class PositionTaps {
 public:
  PositionTaps(Interpolation interpolation, const ResizedAxis& axis, int position)
      : interpolation_(interpolation), center_((position + 0.5) * axis.step) {
    if (interpolation == Interpolation::kNearest) {
      first_ = static_cast<int>(position * axis.step);
    } else if (interpolation == Interpolation::kNearestExact) {
      first_ = static_cast<int>(center_);
    } else if (is_antialiased(interpolation)) {
      // The filter widened by the step, cut at the picture's edges and scaled to a sum of one.
      radius_ = fmax(axis.step, 1.0);
      const double reach = radius_ * support_of(interpolation);
      first_ = static_cast<int>(fmax(floor(center_ - reach + 0.5), 0.0));
      const double end = fmin(floor(center_ + reach + 0.5), static_cast<double>(axis.source));
      while (count_ < axis.taps && first_ + count_ < end) sum_ += height(count_++);
    } else {
      const auto exact =
          static_cast<float>(has_half_pixels(interpolation) ? center_ - 0.5 : position * axis.step);
      fraction_ = exact - floorf(exact);
      first_ = static_cast<int>(floorf(exact)) - (interpolation == Interpolation::kBicubic ? 1 : 0);
    }
  }

  int first() const { return first_; }

  int weight(int tap) const {
    switch (interpolation_) {
      case Interpolation::kBilinear:
      case Interpolation::kAlignCorners:
      case Interpolation::kAsymmetric:
        return tap == 0 ? kOne - fixed(fraction_) : fixed(fraction_);
      case Interpolation::kBicubic:
        return fixed(cubic(fabsf(fraction_ + 1 - static_cast<float>(tap)), -0.75F));
      case Interpolation::kAntialias:
      case Interpolation::kAntialiasBicubic:
        return tap < count_ ? static_cast<int>(round(height(tap) / sum_ * (kOne * kOne))) : 0;
      default:
        return kOne;
    }
  }

 private:
  static constexpr int kOne = 1 << 11;

  static int fixed(float weight) { return static_cast<int>(rintf(weight * kOne)); }

  /// Keys' cubic, up to a distance of 2.
  template <class T>
  static T cubic(T distance, T a) {
    if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
  }

  double height(int tap) const {
    const double distance = fabs(first_ + tap - center_ + 0.5) / radius_;
    return interpolation_ == Interpolation::kAntialias ? fmax(1 - distance, 0.0)
                                                       : cubic(fmin(distance, 2.0), -0.5);
  }

  Interpolation interpolation_;
  double center_;
  int first_ = 0;
  float fraction_ = 0;
  int count_ = 0;
  double radius_ = 1;
  double sum_ = 0;
};

// A level is made in two steps. In each source row, across(sum of weight x level). Then
// down(sum of weight x that), except that the bilinear filters have down_bilinear().

constexpr int across_shift(Interpolation interpolation) {
  if (is_antialiased(interpolation)) return 22;
  return is_bilinear(interpolation) ? 4 : 0;
}

constexpr int across_bias(Interpolation interpolation) {
  return is_antialiased(interpolation) ? 1 << 21 : 0;
}

/// A cubic overshoots, and Pillow holds it to whole levels between the two steps.
constexpr int held_to_levels(int sum) {
  constexpr int kWhite = 255 << 22;
  return sum < 0 ? 0 : sum > kWhite ? kWhite : sum;
}

constexpr int across(Interpolation interpolation, int sum) {
  sum += across_bias(interpolation);
  if (interpolation == Interpolation::kAntialiasBicubic) sum = held_to_levels(sum);
  return sum >> across_shift(interpolation);
}

constexpr int kDownShift = 22;

constexpr int down(int sum) {
  const int level = (sum + (1 << (kDownShift - 1))) >> kDownShift;
  return level < 0 ? 0 : level > 255 ? 255 : level;
}

constexpr int down_bilinear(int upper, int upper_weight, int lower, int lower_weight) {
  return (((upper * upper_weight) >> 16) + ((lower * lower_weight) >> 16) + 2) >> 2;
}

}  // namespace besra
