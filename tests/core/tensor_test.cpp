#include "core/tensor.hpp"

#include <cmath>

#include "core/half.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

using test::fails_with;
using testing::ElementsAre;

TEST(Tensor, RefusesHugeAndNegativeShapesBeforeAllocating) {
  EXPECT_THAT([] { Tensor(DType::kF32, {1 << 20, 1 << 20}); }, fails_with("limit"));
  EXPECT_THAT([] { Tensor(DType::kF32, {0, int64_t{1} << 62, 8}); }, fails_with("limit"));
  EXPECT_THAT([] { Tensor(DType::kF32, {2, -1}); }, fails_with("negative"));
}

TEST(Tensor, AnEmptyTensorIsStillATensor) {
  EXPECT_TRUE(Tensor(DType::kF32, {0, 4}).reshaped({4, 0}));
  EXPECT_FALSE(Tensor());
}

TEST(Tensor, ConvertsFloatsOutsideTheIntegerRange) {
  EXPECT_THAT(to_vector<int64_t>(make_vector<float>({-2.7F, NAN, INFINITY, -1e30F})),
              ElementsAre(-2, 0, INT64_MAX, INT64_MIN));
}

TEST(Tensor, BroadcastsAsNumPyDoes) {
  EXPECT_THAT(broadcast({3, 1, 5}, {0, 1}), ElementsAre(3, 0, 5));
  EXPECT_THAT([] { broadcast({3}, {4}); }, fails_with("do not broadcast"));
}

TEST(Half, EveryValueSurvivesARoundTrip) {
  for (int bits = 0; bits < 0x10000; ++bits) {
    const float value = half_to_float(bits);
    if (!std::isnan(value)) {
      ASSERT_EQ(float_to_half(value), bits);
    }
  }
}

TEST(Half, RoundsToNearestEven) {
  EXPECT_EQ(half_to_float(float_to_half(2049)), 2048);
  EXPECT_EQ(half_to_float(float_to_half(2051)), 2052);
  EXPECT_EQ(half_to_float(float_to_half(65519)), 65504);
  EXPECT_EQ(half_to_float(float_to_half(65520)), INFINITY);
  EXPECT_EQ(half_to_float(float_to_half(0x1.8p-24F)), 0x1p-23F);
}

}  // namespace
}  // namespace besra
