#include "trial.hpp"

namespace besra::test {
namespace {

using testing::Contains;

Tensor filled_mask(Trial& trial, const Shape& shape, float masked) {
  const Tensor bias = trial.values(shape, -2, 2);
  for (float& x : bias.values<float>()) x = x < 0 ? masked : x;
  return bias;
}

TEST(CpuAttention, AnyHeadsWindowsOrderAndBias) {
  for (unsigned seed = 0; seed < 80; ++seed) {
    Trial trial(seed);
    ASSERT_TRUE(trial.agrees({trial.any_attention()})) << seed;
    EXPECT_THAT(trial.kernels, Contains("attention"));
  }
}

TEST(CpuAttention, ScoresThatRiseAndFallOverManyTiles) {
  for (const bool has_bias : {false, true}) {
    Trial trial;
    const Tensor keys = trial.values({1, 1100, 16}, -4, 4);
    for (int64_t i = 0; i < keys.size(); ++i) {
      keys.values<float>()[i] *= 1 - std::abs(static_cast<float>(i) / 16 - 700) / 700;
    }
    std::vector inputs{trial.input({1, 130, 16}, -4, 4), trial.input(keys),
                       trial.input({1, 1100, 10})};
    if (has_bias) inputs.push_back(trial.input({1, 1, 2, 130, 1100}, -20, 20));
    ASSERT_TRUE(trial.agrees({trial.graph.add(op::Attention{.heads = 2}, inputs)}));
  }
}

TEST(CpuAttention, MasksThatHideWholeTilesAndRows) {
  constexpr int64_t kKeys = 600;
  for (const float masked : {-INFINITY, std::numeric_limits<float>::lowest(), -1e9F}) {
    Trial trial;
    const Tensor bias = filled_mask(trial, {1, 1, 1, 5, kKeys}, masked);
    float* rows = bias.values<float>().data();
    std::fill_n(rows, kKeys, masked);
    std::fill_n(rows + kKeys, kKeys - 20, masked);
    std::fill_n(rows + 2 * kKeys + 20, kKeys - 20, masked);
    const ValueId y = trial.graph.add(op::Attention{.heads = 2},
                                      {trial.input({1, 5, 12}), trial.input({1, kKeys, 12}),
                                       trial.input({1, kKeys, 12}), trial.constant(bias)});
    ASSERT_TRUE(trial.agrees({y})) << masked;
  }
}

TEST(CpuAttention, ReadsSlicesOfOneProductInPlace) {
  Trial trial;
  const ValueId all = trial.input({2, 50, 72});
  std::vector<ValueId> parts;
  for (const int64_t first : {0, 24, 48}) {
    parts.push_back(trial.graph.add(op::Slice{{0, 0, first}, {1, 1, 1}, {2, 50, 24}}, {all}));
  }
  ASSERT_TRUE(trial.agrees({trial.graph.add(op::Attention{.heads = 3}, parts)}));
  EXPECT_THAT(trial.kernels, testing::Each("attention"));
}

TEST(CpuDeformableAttention, AnyLevelsHeadsAndPlaces) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    Trial trial(seed);
    op::DeformableAttention attention;
    int64_t pixels = 0;
    int64_t points = 0;
    for (int levels = trial.pick(1, 4); levels > 0; --levels) {
      const op::DeformableAttention::Level level{trial.pick(1, 9), trial.pick(1, 9),
                                                 trial.pick(1, 6)};
      attention.levels.push_back(level);
      pixels += int64_t{level.height} * level.width;
      points += level.points;
    }
    const int64_t images = trial.pick(1, 2);
    const int64_t queries = trial.pick(1, 40);
    const int64_t heads = trial.pick(1, 8);
    const Tensor places = trial.values({images, queries, heads, points, 2}, -1.3F, 1.3F);
    for (const float far : {NAN, INFINITY, -3e38F, 1e10F}) {
      places.values<float>()[trial.pick(0, static_cast<int>(places.size()) - 1)] = far;
    }
    const ValueId values = trial.input({images, pixels, heads * trial.pick({1, 5, 16, 32, 37})});
    const ValueId y = trial.graph.add(
        attention, {values, trial.input(places), trial.input({images, queries, heads, points})});
    ASSERT_TRUE(trial.agrees({y})) << seed;
    EXPECT_THAT(trial.kernels, Contains("deformable attention"));
  }
}

}  // namespace
}  // namespace besra::test
