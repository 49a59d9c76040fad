#include "quantize/noise.hpp"

#include <cmath>

namespace besra::quantize {
namespace {

constexpr float kStepsEachWay = 127;

struct InputChannel {
  float scale = 1;
  ChannelMoments moments;
};

/// Rounding to steps of s adds a variance of s^2 / 12 to a number that is not 0. A filter's weights
/// are multiplied by their inputs' scales, and rounded in steps of the largest product over 127.
/// Channels are taken to be independent.
double noise_over_signal(const Tensor& weights, const std::vector<InputChannel>& channels) {
  const Shape& shape = weights.shape();
  const int64_t taps = shape[2] * shape[3];
  const int64_t filters_per_group = shape[0] * shape[1] / std::ssize(channels);
  struct Terms {
    double noise, variance, squared_integers;
  };
  std::vector<Terms> terms;
  terms.reserve(channels.size());
  for (const auto& [scale, moments] : channels) {
    const double square = double{scale} * scale;
    terms.push_back({moments.nonzero_share * square / 12,
                     moments.mean_square - moments.mean * moments.mean,
                     moments.mean_square / square});
  }
  double noise = 0;
  double signal = 0;
  const float* weight = weights.values<float>().data();
  for (int64_t filter = 0; filter < shape[0]; ++filter) {
    const int64_t first = filter / filters_per_group * shape[1];
    float largest = 0;
    double squared_integers = 0;
    for (int64_t c = first; c < first + shape[1]; ++c) {
      for (int64_t tap = 0; tap < taps; ++tap, ++weight) {
        const double square = double{*weight} * *weight;
        noise += square * terms[c].noise;
        signal += square * terms[c].variance;
        squared_integers += terms[c].squared_integers;
        largest = std::max(largest, std::abs(*weight) * channels[c].scale);
      }
    }
    const double step = largest / kStepsEachWay;
    noise += squared_integers * step * step / 12;
  }
  return signal > 0 && std::isfinite(noise) ? noise / signal : 0;
}

/// The least range of each channel. It leaves room for other pictures: it lies between the
/// channel's own peak and a high one, which is at most twice that of the 90th percentile and so no
/// outlier's.
std::vector<float> least_ranges(const std::vector<float>& peaks) {
  constexpr float kLeastShare = 1.0F / 256;
  constexpr float kLeastRange = 1e-12F;
  std::vector<float> ranges = peaks;
  std::erase(ranges, 0.0F);
  std::ranges::sort(ranges);
  const float high =
      std::max(ranges.empty() ? 0 : std::min(2 * ranges[ranges.size() * 9 / 10], ranges.back()),
               kLeastRange);
  ranges = peaks;
  for (float& range : ranges) {
    range = std::max(range, high * std::sqrt(std::max(range / high, kLeastShare)));
  }
  return ranges;
}

/// sqrt(input / weights) for each channel, of their root mean squares. The sum of the two noises in
/// noise_over_signal() is least where the ranges are proportional to that.
std::vector<double> balanced_ranges(const RangeFinder& finder, const Chosen& readers) {
  std::vector<double> ranges(finder.peaks().size());
  for (const Target* layer : readers) {
    const std::span<const float> weights = layer->weights.values<float>();
    for (const float* weight = weights.data(); weight != weights.data() + weights.size();) {
      for (double& sum : ranges) {
        sum += double{*weight} * *weight;
        ++weight;
      }
    }
  }
  for (std::size_t c = 0; c < ranges.size(); ++c) {
    ranges[c] = ranges[c] > 0 ? std::pow(finder.moments(c).mean_square / ranges[c], 0.25) : 0;
  }
  return ranges;
}

std::vector<float> smoothed_ranges(const RangeFinder& finder, const Chosen& readers) {
  const std::vector<float> least = least_ranges(finder.peaks());
  const std::vector<double> balanced = balanced_ranges(finder, readers);
  const double highest = std::ranges::max(least);
  // At this factor, the channel with the highest peak is balanced and just covered.
  const double outlier = balanced[std::ranges::max_element(least) - least.begin()];
  double factor = outlier > 0 ? 2 * highest / outlier : 0;

  std::vector<float> best = least;
  double lowest = INFINITY;
  constexpr int kFactors = 8;
  for (int i = 0; i < kFactors; ++i, factor /= 2) {
    std::vector<float> ranges;
    std::vector<InputChannel> channels;
    for (std::size_t c = 0; c < least.size(); ++c) {
      ranges.push_back(
          static_cast<float>(std::clamp<double>(factor * balanced[c], least[c], highest)));
      channels.push_back({ranges.back() / kStepsEachWay, finder.moments(c)});
    }
    double noise = 0;
    for (const Target* layer : readers) noise += noise_over_signal(layer->weights, channels);
    if (noise < lowest) std::tie(lowest, best) = std::pair(noise, ranges);
    if (ranges == least) break;
  }
  return best;
}

}  // namespace

double relative_noise(const Target& layer, const Table& table, const Measured& measured) {
  std::vector<InputChannel> channels;
  channels.reserve(layer.channels.size());
  for (const auto& [stored, index] : layer.channels) {
    channels.push_back({table.scales.at(stored)[index], measured.at(stored).moments(index)});
  }
  return noise_over_signal(layer.weights, channels);
}

void smooth_linear_inputs(const Targets& targets, Measured& measured) {
  std::map<std::string, Chosen> readers;
  for (const Target& layer : targets.layers) {
    if (layer.is_linear) readers[layer.channels[0].stored].push_back(&layer);
  }
  for (const auto& [name, layers] : readers) {
    RangeFinder& finder = measured.at(name);
    if (finder.is_finite()) finder.set_full_ranges(smoothed_ranges(finder, layers));
  }
}

}  // namespace besra::quantize
