#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "besra/calibration.hpp"

namespace besra::quantize {

/// What the calibration images showed of one channel.
struct ChannelMoments {
  double mean = 0;
  double mean_square = 0;
  double nonzero_share = 0;
};

/// Finds the scales of one value, in two passes over the same images. Each call takes the value
/// for one image, with its channels last.
class RangeFinder {
 public:
  explicit RangeFinder(std::size_t channels)
      : peaks_(channels), negative_ranges_(channels), sums_(channels) {}

  void find_peaks(std::span<const float> values);
  /// Between the passes: what each channel is to cover before the method clips it.
  void set_full_ranges(std::vector<float> ranges) { full_ranges_ = std::move(ranges); }
  /// The second pass, which kMinMax does not need.
  void count(std::span<const float> values);
  /// Throws if a number was not finite.
  std::vector<float> scales(CalibrationMethod method) const;
  /// How far each channel reaches below zero.
  const std::vector<float>& negative_ranges() const { return negative_ranges_; }
  const std::vector<float>& peaks() const { return peaks_; }
  bool is_finite() const { return is_finite_; }
  ChannelMoments moments(std::size_t channel) const;

 private:
  std::vector<float> full_ranges() const;

  bool is_finite_ = true;
  std::vector<float> peaks_, negative_ranges_, full_ranges_;
  std::vector<ChannelMoments> sums_;
  double rows_ = 0;
  std::vector<double> histogram_;  ///< Of magnitudes, as fractions of their channels' full ranges.
};

/// By stored value, what calibration images show.
using Measured = std::map<std::string, RangeFinder>;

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
