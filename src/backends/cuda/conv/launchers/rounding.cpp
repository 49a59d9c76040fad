#include "backends/cuda/conv/launchers/rounding.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace besra::cuda::conv {
namespace {

/// The bits of an FP32 that an FP16 lacks.
constexpr std::uint32_t kLostBits = 0x1fff;
/// Each step of a rounding, a sum or a maximum depends on the one before it. This many side by side
/// hide the latency, and fill vector registers.
constexpr int64_t kLanes = 16;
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

/// Folds the values into each lane in turn.
template <class Total, class Fold>
std::array<Total, kLanes> fold_in_lanes(std::span<const float> values, const Fold& fold) {
  std::array<Total, kLanes> totals{};
  std::size_t first = 0;
  for (; first + kLanes <= values.size(); first += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane)
      totals[lane] = fold(totals[lane], values[first + lane]);
  }
  for (; first < values.size(); ++first) totals[0] = fold(totals[0], values[first]);
  return totals;
}

float peak_of(std::span<const float> filter) {
  return std::ranges::max(fold_in_lanes<float>(filter, [](float peak, float weight) {
    const float size = std::abs(weight);
    return peak < size ? size : peak;
  }));
}

float round_against(float weight, float error_so_far) {
  const auto bits = std::bit_cast<std::uint32_t>(weight);
  const std::uint32_t inner = bits & ~kLostBits;
  const std::uint32_t outer = (bits + kLostBits) & ~kLostBits;
  const float aim = weight - error_so_far / 2;
  const bool is_outer =
      std::abs(std::bit_cast<float>(outer) - aim) < std::abs(std::bit_cast<float>(inner) - aim);
  return std::bit_cast<float>(inner + ((outer - inner) & (is_outer ? ~0U : 0U)));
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
  for (int64_t first = 0; first < filters; first += kLanes) {
    const int64_t depth = weights.size() / filters;
    const int64_t count = std::min(kLanes, filters - first);
    std::array<float, kLanes> errors{};
    // A square of weights is turned, so that a row has one of each filter.
    std::array<std::array<float, kLanes>, kLanes> square{};
    for (int64_t start = 0; start < depth; start += kLanes) {
      const int64_t places = std::min(kLanes, depth - start);
      for (int64_t lane = 0; lane < count; ++lane) {
        const float* own = &from[(first + lane) * depth + start];
        for (int64_t place = 0; place < places; ++place) square[place][lane] = own[place];
      }
      for (std::array<float, kLanes>& row : std::span(square).first(places)) {
        for (int lane = 0; lane < kLanes; ++lane) {
          const float weight = row[lane];
          row[lane] = round_against(weight, errors[lane]);
          errors[lane] += row[lane] - weight;
        }
      }
      for (int64_t lane = 0; lane < count; ++lane) {
        float* own = &to[(first + lane) * depth + start];
        for (int64_t place = 0; place < places; ++place) own[place] = square[place][lane];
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

double largest_filter_norm(const Tensor& weights) {
  double largest = 0;
  for (int64_t filter = 0; filter < weights.shape()[0]; ++filter) {
    const auto squares =
        fold_in_lanes<double>(filter_of(weights, filter),
                              [](double sum, double weight) { return sum + weight * weight; });
    largest = std::max(largest, std::accumulate(squares.begin(), squares.end(), 0.0));
  }
  return std::sqrt(largest);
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
