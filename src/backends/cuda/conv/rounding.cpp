#include "backends/cuda/conv/rounding.hpp"

#include <bit>

namespace besra::cuda::conv {
namespace {

/// The bits of an FP32 that an FP16 lacks.
constexpr std::uint32_t kLostBits = 0x1fff;
/// Each step waits for the one before it, so several filters go side by side.
constexpr int64_t kFiltersAtOnce = 4;

float round_against(float weight, float error_so_far) {
  const auto bits = std::bit_cast<std::uint32_t>(weight);
  const std::array neighbours{std::bit_cast<float>(bits & ~kLostBits),
                              std::bit_cast<float>((bits + kLostBits) & ~kLostBits)};
  const float aim = weight - error_so_far / 2;
  return neighbours[std::abs(neighbours[1] - aim) < std::abs(neighbours[0] - aim) ? 1 : 0];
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

}  // namespace besra::cuda::conv
