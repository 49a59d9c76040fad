#include "quantize/ranges.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.hpp"

namespace besra::quantize {
namespace {

constexpr int kBins = 2048;
constexpr int kLevels = 128;
constexpr double kClippedShare = 1e-6;

std::size_t percentile_bins(std::span<const double> histogram) {
  double allowed = kClippedShare * std::accumulate(histogram.begin(), histogram.end(), 0.0);
  std::size_t kept = histogram.size();
  while (kept > 1 && (allowed -= histogram[kept - 1]) >= 0) --kept;
  return kept;
}

/// The Kullback-Leibler divergence between `bins`, with `beyond` more in the last one, and what is
/// left of them in kLevels steps.
double divergence(std::span<const double> bins, double beyond) {
  const double inside = std::accumulate(bins.begin(), bins.end(), 0.0);
  double total = 0;
  for (std::size_t level = 0; level < kLevels; ++level) {
    const std::size_t first = level * bins.size() / kLevels;
    const auto part = bins.subspan(first, (level + 1) * bins.size() / kLevels - first);
    const auto used = static_cast<double>(std::ssize(part) - std::ranges::count(part, 0.0));
    const double each = std::accumulate(part.begin(), part.end(), 0.0) / std::max(used, 1.0);
    for (const double& bin : part) {
      const double p = (bin + (&bin == &bins.back() ? beyond : 0)) / (inside + beyond);
      if (p > 0) total += p * std::log(p * inside / std::max(each, 1e-3));
    }
  }
  return total;
}

std::size_t entropy_bins(std::span<const double> counted) {
  // Rounding loses nothing of the spike at zero that ReLU makes.
  std::vector<double> histogram(counted.begin(), counted.end());
  histogram[0] = histogram[1];
  // Clipping at a smooth tail costs little divergence, but what is clipped are the objects.
  const std::size_t least = std::max<std::size_t>(percentile_bins(counted) / 2, kLevels);
  std::size_t best = histogram.size();
  double lowest = INFINITY;
  double beyond = 0;
  for (std::size_t kept = histogram.size(); kept >= least; beyond += histogram[--kept]) {
    const double loss = divergence(std::span(histogram).first(kept), beyond);
    if (loss < lowest) std::tie(lowest, best) = std::pair(loss, kept);
  }
  return best;
}

}  // namespace

double share_to_keep(std::span<const double> histogram, CalibrationMethod method) {
  if (method == CalibrationMethod::kMinMax) return 1;
  const std::size_t kept =
      method == CalibrationMethod::kEntropy ? entropy_bins(histogram) : percentile_bins(histogram);
  return static_cast<double>(kept) / static_cast<double>(histogram.size());
}

void RangeFinder::find_peaks(std::span<const float> values) {
  bool is_finite = true;
  for (const float* row = values.data(); row != values.data() + values.size(); ++rows_) {
    for (std::size_t c = 0; c < peaks_.size(); ++c, ++row) {
      is_finite &= std::isfinite(*row);
      peaks_[c] = std::max(peaks_[c], std::abs(*row));
      negative_ranges_[c] = std::max(negative_ranges_[c], -*row);
      sums_[c].mean += *row;
      sums_[c].mean_square += double{*row} * *row;
      sums_[c].nonzero_share += static_cast<double>(*row != 0);
    }
  }
  is_finite_ &= is_finite;
}

ChannelMoments RangeFinder::moments(std::size_t channel) const {
  const ChannelMoments& sum = sums_[channel];
  return {sum.mean / rows_, sum.mean_square / rows_, sum.nonzero_share / rows_};
}

/// Unless they were set, each lies between the channel's own peak and the highest of all. That
/// leaves room in a channel that these images hardly excited, and shares the channels' differences
/// with the weights, whose rounding they make coarser.
std::vector<float> RangeFinder::full_ranges() const {
  if (!full_ranges_.empty()) return full_ranges_;
  constexpr float kOwnWeight = 0.5F;
  constexpr float kLeastShare = 1.0F / 256;
  constexpr float kLeastRange = 1e-12F;
  const float highest = std::max(std::ranges::max(peaks_), kLeastRange);
  std::vector<float> ranges;
  ranges.reserve(peaks_.size());
  for (const float peak : peaks_) {
    ranges.push_back(highest * std::pow(std::max(peak / highest, kLeastShare), kOwnWeight));
  }
  return ranges;
}

void RangeFinder::count(std::span<const float> values) {
  std::vector<float> factors = full_ranges();
  for (float& factor : factors) factor = kBins / factor;
  std::vector<std::uint32_t> counts(kBins);
  for (const float* row = values.data(); row != values.data() + values.size();) {
    for (const float factor : factors) {
      ++counts[static_cast<int>(std::min<float>(kBins - 1, std::abs(*row++) * factor))];
    }
  }
  histogram_.resize(kBins);
  std::ranges::transform(histogram_, counts, histogram_.begin(), std::plus());
}

std::vector<float> RangeFinder::scales(CalibrationMethod method) const {
  require(is_finite_, "is not finite on some of the calibration images");
  const auto share = static_cast<float>(share_to_keep(histogram_, method));
  std::vector<float> scales = full_ranges();
  for (float& scale : scales) scale *= share / (kLevels - 1);
  return scales;
}

void DriftFinder::add(std::span<const float> values) {
  for (const float* row = values.data(); row != values.data() + values.size(); ++rows_) {
    for (std::size_t c = 0; c < sums_.size(); ++c) {
      const float steps =
          std::clamp<float>(*row++ / scales_[c], -kLevels - zero_, kLevels - 1 - zero_);
      sums_[c] += std::rint(steps) - steps;
    }
  }
}

std::vector<float> DriftFinder::drifts() const {
  std::vector<float> drifts(sums_.size());
  for (std::size_t c = 0; c < sums_.size(); ++c)
    drifts[c] = static_cast<float>(sums_[c] / rows_) * scales_[c];
  return drifts;
}

}  // namespace besra::quantize
