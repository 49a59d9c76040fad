#include "track/moving_box.hpp"

#include <algorithm>
#include <array>

namespace besra::track {
namespace {

enum { kX, kY, kAspect, kHeight };

// ByteTrack's standard deviations, for one frame of this rate. Lengths are relative to the height.
constexpr double kFrameRate = 30;
constexpr double kLengthNoise = 1.0 / 20;
constexpr double kSpeedNoise = 1.0 / 160;
constexpr double kAspectNoise = 1e-2;
constexpr double kAspectRateNoise = 1e-5;
constexpr double kObservedAspectNoise = 1e-1;

double squared(double x) { return x * x; }

std::array<double, 4> measured(const Box& box) {
  const double height = std::max(box.y2 - box.y1, 1e-3F);
  return {(box.x1 + box.x2) / 2.0, (box.y1 + box.y2) / 2.0, (box.x2 - box.x1) / height, height};
}

}  // namespace

MovingBox::MovingBox(const Box& box) {
  const std::array<double, 4> values = measured(box);
  for (int i = 0; i < 4; ++i) {
    quantities_[i] = {
        .value = values[i],
        .value_variance = squared(i == kAspect ? kAspectNoise : 2 * kLengthNoise * values[kHeight]),
        .rate_variance =
            squared(i == kAspect ? kAspectRateNoise : 10 * kSpeedNoise * values[kHeight])};
  }
}

void MovingBox::predict(double seconds) {
  const double frames = seconds * kFrameRate;
  const double height = quantities_[kHeight].value;
  for (int i = 0; i < 4; ++i) {
    Quantity& q = quantities_[i];
    q.value += frames * q.rate;
    q.value_variance += frames * (2 * q.covariance + frames * q.rate_variance +
                                  squared(i == kAspect ? kAspectNoise : kLengthNoise * height));
    q.covariance += frames * q.rate_variance;
    q.rate_variance += frames * squared(i == kAspect ? kAspectRateNoise : kSpeedNoise * height);
  }
}

void MovingBox::observe(const Box& box) {
  const std::array<double, 4> values = measured(box);
  for (int i = 0; i < 4; ++i) {
    Quantity& q = quantities_[i];
    const double noise = i == kAspect ? kObservedAspectNoise : kLengthNoise * values[kHeight];
    const double total = q.value_variance + squared(noise);
    const double value_gain = q.value_variance / total;
    const double rate_gain = q.covariance / total;
    const double surprise = values[i] - q.value;
    q.value += value_gain * surprise;
    q.rate += rate_gain * surprise;
    q.rate_variance -= rate_gain * q.covariance;
    q.covariance *= 1 - value_gain;
    q.value_variance *= 1 - value_gain;
  }
}

void MovingBox::stop_growing() { quantities_[kHeight].rate = 0; }

Box MovingBox::box() const {
  const auto x = static_cast<float>(quantities_[kX].value);
  const auto y = static_cast<float>(quantities_[kY].value);
  const auto half_height = static_cast<float>(quantities_[kHeight].value / 2);
  const auto half_width = static_cast<float>(quantities_[kAspect].value * half_height);
  return {x - half_width, y - half_height, x + half_width, y + half_height};
}

}  // namespace besra::track
