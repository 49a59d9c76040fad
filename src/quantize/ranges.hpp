#pragma once

#include <span>
#include <vector>

#include "besra/calibration.hpp"

namespace besra::quantize {

/// Finds the scales of one value, in two passes over the same images. Each call takes the value
/// for one image, with its channels last.
class RangeFinder {
 public:
  explicit RangeFinder(std::size_t channels) : peaks_(channels), negative_ranges_(channels) {}

  void find_peaks(std::span<const float> values);
  /// The second pass, which kMinMax does not need.
  void count(std::span<const float> values);
  /// Throws if a number was not finite.
  std::vector<float> scales(CalibrationMethod method) const;
  /// How far each channel reaches below zero.
  const std::vector<float>& negative_ranges() const { return negative_ranges_; }

 private:
  std::vector<float> full_ranges() const;

  bool is_finite_ = true;
  std::vector<float> peaks_, negative_ranges_;
  std::vector<double> histogram_;  ///< Of magnitudes, as fractions of their channels' full ranges.
};

/// Finds the mean error that rounding makes in each channel of one value.
class DriftFinder {
 public:
  DriftFinder(std::vector<float> scales, int zero)
      : scales_(std::move(scales)), zero_(static_cast<float>(zero)), sums_(scales_.size()) {}

  void add(std::span<const float> values);
  std::vector<float> drifts() const;

 private:
  std::vector<float> scales_;
  float zero_;
  std::vector<double> sums_;
  double rows_ = 0;
};

/// The share of a histogram's range that `method` keeps.
double share_to_keep(std::span<const double> histogram, CalibrationMethod method);

}  // namespace besra::quantize
