#include "backends/cuda/conv/launchers/rounding.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace besra::cuda::conv {
namespace {

/// The bits of an FP32 that an FP16 lacks.
constexpr std::uint32_t kLostBits = 0x1fff;
/// Each rounding depends on the one before it, so interleaving filters hides the latency.
constexpr int64_t kFiltersAtOnce = 4;
/// A filter whose largest weight is below this has mostly subnormal ones in FP16.
constexpr float kSmallestPeak = 0x1p-12F;
/// Leaves room for taking the filter's mean off.
constexpr float kLargestPeak = 0x1p14F;
/// Beside such a bias, the errors of subnormal weights are less than the output's own rounding.
constexpr float kDrowningBias = 0.01F;

std::span<float> filter_of(const Tensor& weights, int64_t filter) {
  const int64_t depth = weights.size() / weights.shape()[0];
  return weights.values<float>().subspan(filter * depth, depth);
}

float peak_of(std::span<const float> filter) {
  float peak = 0;
  for (const float weight : filter) peak = std::max(peak, std::abs(weight));
  return peak;
}

float round_against(float weight, float error_so_far) {
  const auto bits = std::bit_cast<std::uint32_t>(weight);
  const std::array neighbours{std::bit_cast<float>(bits & ~kLostBits),
                              std::bit_cast<float>((bits + kLostBits) & ~kLostBits)};
  const float aim = weight - error_so_far / 2;
  return neighbours[std::abs(neighbours[1] - aim) < std::abs(neighbours[0] - aim) ? 1 : 0];
}

/// The largest step of which every weight is a multiple, within FP32's rounding.
std::optional<float> find_step(std::span<const float> filter) {
  constexpr int kMostSteps = 255;  // Of an unsigned byte, less its zero point.
  const float peak = peak_of(filter);
  for (int steps = 1; steps <= kMostSteps; ++steps) {
    const float step = peak == 0 ? 1 : peak / static_cast<float>(steps);
    const auto is_multiple = [&](float weight) {
      return std::abs(weight - std::rint(weight / step) * step) <= 1e-6F * peak;
    };
    if (std::ranges::all_of(filter, is_multiple)) return step;
  }
  return std::nullopt;
}

}  // namespace

Tensor round_filters(const Tensor& weights) {
  const Tensor rounded(DType::kF32, weights.shape());
  const std::span<const float> from = weights.values<const float>();
  const std::span<float> to = rounded.values<float>();
  const int64_t filters = weights.shape()[0];
  for (int64_t first = 0; first < filters; first += kFiltersAtOnce) {
    const int64_t depth = weights.size() / filters;
    const int64_t count = std::min(kFiltersAtOnce, filters - first);
    std::array<float, kFiltersAtOnce> errors{};
    for (int64_t place = 0; place < depth; ++place) {
      for (int64_t filter = 0; filter < count; ++filter) {
        const int64_t index = (first + filter) * depth + place;
        to[index] = round_against(from[index], errors[filter]);
        errors[filter] += to[index] - from[index];
      }
    }
  }
  return rounded;
}

Tensor center_filters(const Tensor& weights) {
  Tensor centered = weights.clone();
  for (int64_t index = 0; index < weights.shape()[0]; ++index) {
    const std::span<float> filter = filter_of(centered, index);
    const double mean =
        std::accumulate(filter.begin(), filter.end(), 0.0) / static_cast<double>(filter.size());
    for (float& weight : filter) weight = static_cast<float>(weight - mean);
  }
  return centered;
}

bool needs_filter_scales(const Tensor& weights, const Tensor& bias) {
  for (int64_t filter = 0; filter < bias.size(); ++filter) {
    const float peak = peak_of(filter_of(weights, filter));
    const bool is_drowned = std::abs(bias.values<const float>()[filter]) >= kDrowningBias;
    if (peak > kLargestPeak || (peak > 0 && peak < kSmallestPeak && !is_drowned)) return true;
  }
  return false;
}

ScaledWeights scale_filters(const Tensor& weights) {
  ScaledWeights scaled{weights.clone(), {}};
  for (int64_t index = 0; index < weights.shape()[0]; ++index) {
    const std::span<float> filter = filter_of(scaled.numbers, index);
    const float peak = peak_of(filter);
    const float step = std::isnormal(peak) ? std::ldexp(1.0F, std::ilogb(peak)) : 1;
    for (float& weight : filter) weight /= step;
    scaled.steps.push_back(step);
  }
  return scaled;
}

std::optional<ScaledWeights> find_integer_weights(const Tensor& weights) {
  const std::span<const float> from = weights.values<const float>();
  const int64_t depth = extent_between(weights.shape(), 1, std::ssize(weights.shape()));
  std::vector<float> steps;
  for (int64_t first = 0; first < weights.size(); first += depth) {
    const std::optional<float> step = find_step(from.subspan(first, depth));
    if (!step) return std::nullopt;
    steps.push_back(*step);
  }
  const Tensor numbers(DType::kF32, weights.shape());
  const std::span<float> to = numbers.values<float>();
  for (int64_t index = 0; index < weights.size(); ++index) {
    to[index] = std::rint(from[index] / steps[index / depth]);
  }
  return ScaledWeights{numbers, std::move(steps)};
}

}  // namespace besra::cuda::conv
