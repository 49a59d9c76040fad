#pragma once

// The Gaussian filters of OWLv2's image processors. The picture is padded to the shape of the
// input first. It is then blurred with a sigma of (step - 1) / 2, mirrored at the padded edges, and
// sampled bilinearly. Unlike the filters of levels.hpp, these round nothing to whole levels.
// NVRTC compiles this header too, so it uses no library.

#ifndef __CUDACC__
#include <cmath>
#endif

namespace besra {

/// Places along it count in source pixels, from the picture's first.
struct GaussianAxis {
  int source;
  int low;  ///< The first and the last place of the padded picture.
  int high;
  int offset;  ///< Of the picture in the input, in the input's pixels.
  int radius;
  bool clamps;    ///< A sample just past an edge is moved onto it, and not mirrored.
  double step;    ///< Source pixels from one position of the input to the next.
  float falloff;  ///< The blur weighs a distance d by peak * exp(falloff * d * d).
  float peak;

  int taps() const { return 2 * radius + 2; }
};

/// Which source pixels make one position of the input: the two blurs that it blends, as one filter.
class GaussianTaps {
 public:
  GaussianTaps(const GaussianAxis& axis, int position) : axis_(axis) {
    double place = (position - axis.offset + 0.5) * axis.step - 0.5;
    if (axis.clamps) place = place < axis.low ? axis.low : place > axis.high ? axis.high : place;
    first_ = static_cast<int>(floor(place)) - axis.radius;
    fraction_ = static_cast<float>(place - floor(place));
  }

  /// The pixel that a tap reads, or -1 for padding.
  int pixel(int tap) const {
    const int span = axis_.high - axis_.low;
    int place = first_ + tap - axis_.low;
    if (place < 0) place = -place;
    if (place > span) place = span == 0 ? 0 : place % (2 * span);
    if (place > span) place = 2 * span - place;
    place += axis_.low;
    return place >= 0 && place < axis_.source ? place : -1;
  }

  float weight(int tap) const {
    return (1 - fraction_) * blur(tap - axis_.radius) + fraction_ * blur(tap - axis_.radius - 1);
  }

 private:
  float blur(int distance) const {
    if (distance < -axis_.radius || distance > axis_.radius) return 0;
    const auto d = static_cast<float>(distance);
    return axis_.peak * expf(axis_.falloff * d * d);
  }

  GaussianAxis axis_;
  int first_ = 0;
  float fraction_ = 0;
};

}  // namespace besra
