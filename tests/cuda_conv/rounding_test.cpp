#include "backends/cuda/conv/launchers/rounding.hpp"

#include "support/tensors.hpp"

namespace besra::cuda::conv {
namespace {

std::vector<float> nearest_halves(const Tensor& tensor) {
  return to_vector<float>(tensor.to(DType::kF16));
}

TEST(ConvRounding, MovesNoWeightPastItsNeighbourAndCancelsEachFiltersErrors) {
  constexpr int kFilters = 7;
  constexpr int kDepth = 64 * 3 * 3;
  constexpr double kStep = 0x1p-10;  // Of FP16, from 1 to 2.
  const Tensor weights = test::random_tensor({kFilters, 64, 3, 3}, 1, 1, 2);
  const std::vector<float> given = to_vector<float>(weights);
  const Tensor rounded = round_filters(weights);
  const std::vector<float> halves = nearest_halves(rounded);
  ASSERT_EQ(to_vector<float>(rounded), halves);
  for (int filter = 0; filter < kFilters; ++filter) {
    double error = 0;
    for (int i = filter * kDepth; i < (filter + 1) * kDepth; ++i) {
      ASSERT_LT(std::abs(halves[i] - given[i]), kStep);
      error += halves[i] - given[i];
    }
    EXPECT_LE(std::abs(error), kStep);
  }
}

TEST(ConvRounding, LeavesHalvesAsTheyAre) {
  const Tensor halves = test::random_tensor({5, 8, 1, 1}, 2, -3, 3).to(DType::kF16).to(DType::kF32);
  EXPECT_EQ(to_vector<float>(round_filters(halves)), nearest_halves(halves));
}

TEST(ConvRounding, ScalesTinyAndHugeFiltersExactly) {
  const auto needs_scales = [](float weight, float bias) {
    return needs_filter_scales(make_tensor<float>({2, 2, 1, 1}, {0.5F, -0.1F, weight, weight / 3}),
                               make_vector(std::vector{0.0F, bias}));
  };
  EXPECT_FALSE(needs_scales(0.01F, 0));
  EXPECT_FALSE(needs_scales(0, 0));
  EXPECT_FALSE(needs_scales(1e-8F, 0.5F));
  EXPECT_TRUE(needs_scales(1e-8F, 1e-7F));
  EXPECT_TRUE(needs_scales(-1e5F, 0.5F));

  const ScaledWeights scaled = scale_filters(
      make_tensor<float>({3, 2, 1, 1}, {0x1.8p-30F, -0x1p-33F, 0, 0, 0x1p20F, -0x1.4p21F}));
  EXPECT_EQ(to_vector<float>(scaled.numbers), (std::vector{1.5F, -0.125F, 0.F, 0.F, 0.5F, -1.25F}));
  EXPECT_EQ(scaled.steps, (std::vector{0x1p-30F, 1.0F, 0x1p21F}));
}

TEST(ConvRounding, FindsTheIntegersOfWeightsThatWereQuantised) {
  const std::vector<float> numbers{127, -3, 0, 50, -255, 1, 2, 7, 0, 0, 0, 0, 9, -4, 1, 2};
  const std::array steps{0.0123F, 3.1e-7F, 1.0F, 41.7F};
  const Tensor weights(DType::kF32, {4, 1, 2, 2});
  const std::span<float> values = weights.values<float>();
  for (std::size_t i = 0; i < numbers.size(); ++i) values[i] = numbers[i] * steps[i / 4];
  const ScaledWeights whole = find_integer_weights(weights).value_or(ScaledWeights{weights, {}});
  ASSERT_EQ(to_vector<float>(whole.numbers), numbers);
  for (std::size_t i = 0; i < steps.size(); ++i) EXPECT_FLOAT_EQ(whole.steps[i], steps[i]);

  for (const float stray : {values.back() * 1.0001F, NAN, INFINITY}) {
    values.back() = stray;
    EXPECT_FALSE(find_integer_weights(weights)) << stray;
  }
  EXPECT_FALSE(find_integer_weights(test::random_tensor({5, 8, 1, 1}, 2, -3, 3)));
}

}  // namespace
}  // namespace besra::cuda::conv
