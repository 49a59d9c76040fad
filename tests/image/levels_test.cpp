// Which samples become black and white.

#include <random>

#include "image/encoders.hpp"
#include "image/render.hpp"
#include "support/tensors.hpp"

namespace besra::test {
namespace {

using enum DType;
using Values = std::vector<double>;

constexpr int kWidth = 64, kHeight = 48;

/// Every level from `low` to `high`, many times over.
Samples ramp(int low = 0, int high = 255) {
  Samples samples{kWidth, kHeight, 1};
  for (int i = 0; i < kWidth * kHeight; ++i) samples.values.push_back(low + i % (high - low + 1));
  return samples;
}

Values widened(const Samples& samples, double step, double start = 0) {
  Values values;
  for (const int level : samples.values) values.push_back(start + level * step);
  return values;
}

Raster raster_of(Values values, DType dtype, Alpha alpha = Alpha::kNone, int width = kWidth) {
  const int channels = alpha == Alpha::kNone ? 1 : 2;
  const Shape shape = {std::ssize(values) / channels / width, width, channels};
  return {Tensor::borrow(kF64, shape, values.data()).to(dtype).clone(), Colors::kGray, alpha};
}

Image shown(const Values& values, DType dtype) { return render(raster_of(values, dtype), {}); }

TEST(DeepSamples, GiveBackTheLevelsThatTheyWereMadeFrom) {
  const struct {
    DType dtype;
    double step, start;
  } cases[] = {{kU16, 1, 0},          {kU16, 4, 0},        {kU16, 16, 0},        {kU16, 64, 0},
               {kU16, 256, 0},        {kU16, 257, 0},      {kU16, 8, 29000},     {kU16, 1, 7000},
               {kI8, 1, -128},        {kI16, 256, -32768}, {kI16, 128, 0},       {kI16, 7, -1000},
               {kU32, 0x01010101, 0}, {kI32, 1, 2e9},      {kF16, 1 / 255.0, 0}, {kF32, 1, 0},
               {kF32, 2 / 255.0, -1}, {kF32, 0.05, 21.5},  {kF64, 1e-9, 1e-3}};
  for (const auto& [dtype, step, start] : cases) {
    EXPECT_EQ(difference(shown(widened(ramp(), step, start), dtype), picture_of(ramp())), 0)
        << name_of(dtype) << ' ' << step << ' ' << start;
  }
}

TEST(DeepSamples, LeaveADimPhotoDim) {
  const Samples dim = ramp(10, 50);
  for (const auto& [dtype, step] : {std::pair{kU16, 257.0},
                                    {kU16, 256},
                                    {kI32, 257},
                                    {kU16, 1},
                                    {kF32, 1},
                                    {kF32, 1 / 255.0}}) {
    EXPECT_EQ(difference(shown(widened(dim, step), dtype), picture_of(dim)), 0) << step;
  }
  const Samples hazy = ramp(90, 190);
  Values values = widened(hazy, 256);
  std::mt19937 random(1);
  for (double& value : values) value += random() % 256;
  EXPECT_EQ(difference(shown(values, kU16), picture_of(hazy)), 0);
}

TEST(DeepSamples, ClipFloatsThatOvershootALittle) {
  Values values = widened(ramp(), 1 / 255.0);
  for (double& value : values) value = value == 0 ? -0.04 : (value == 1 ? 1.06 : value);
  EXPECT_EQ(difference(shown(values, kF32), picture_of(ramp())), 0);
}

TEST(DeepSamples, AreNotFlattenedByHotAndDeadPixelsOrABlankBorder) {
  for (const auto& [dtype, blank] : {std::pair{kU16, 0.0}, {kF32, -9999}, {kF32, NAN}}) {
    Samples expected = ramp();
    Values values = widened(expected, 8, 29000);
    for (int i = 0; i < 6; ++i) {
      std::tie(values[2000 + i], expected.values[2000 + i]) = std::pair(65535 - 3000 * i, 255);
      std::tie(values[2100 + i], expected.values[2100 + i]) = std::pair(1 + 3000 * i, 0);
    }
    std::fill_n(values.begin(), 900, blank);
    std::fill_n(expected.values.begin(), 900, 0);
    EXPECT_EQ(difference(shown(values, dtype), picture_of(expected)), 0) << blank;
  }
}

TEST(DeepSamples, AreNotFlattenedByAStuckColumn) {
  Samples expected = ramp(0, 254);
  expected.values[1] = 255;
  Values values = widened(expected, 2, 7000);
  for (int y = 0; y < kHeight; ++y) {
    std::tie(values[y * kWidth + 9], expected.values[y * kWidth + 9]) = std::pair(16383, 255);
  }
  EXPECT_EQ(difference(shown(values, kU16), picture_of(expected)), 0);
}

TEST(DeepSamples, KeepASmallWarmThingOnAnEvenGround) {
  Values values(kWidth * kHeight, 29000);
  values[70] = 29100;
  const Image image = shown(values, kU16);
  EXPECT_EQ(pixel_at(image, 0, 0)[0], 0);
  EXPECT_EQ(pixel_at(image, 6, 1)[0], 255);
}

TEST(DeepSamples, ShowAnEvenPictureByItsType) {
  EXPECT_EQ(pixel_at(shown(Values(kWidth, 30000), kU16), 0, 0)[0], 117);
  EXPECT_EQ(pixel_at(shown(Values(kWidth, 0.25), kF32), 0, 0)[0], 64);
  EXPECT_EQ(pixel_at(shown(Values(kWidth, 99.5), kF32), 0, 0)[0], 100);
  EXPECT_EQ(pixel_at(shown(Values(kWidth, NAN), kF32), 0, 0)[0], 0);
}

TEST(DeepSamples, SurveyAllTheColumnsOfALargePicture) {
  constexpr int kSide = 1200;
  Values values(kSide * kSide);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = i % 2 == 0 ? 29000 : 29100;
  values[0] = 29020;
  const Image image = render(raster_of(values, kU16, Alpha::kNone, kSide), {});
  EXPECT_EQ(pixel_at(image, 0, 0)[0], 51);
}

TEST(DeepSamples, GoByAStatedRangeUnlessItIsUntrue) {
  const Samples dim = ramp(0, 60);
  Raster raster = raster_of(widened(dim, 16), kU16);
  raster.set_bits(12);
  EXPECT_EQ(difference(render(raster, {}), picture_of(dim)), 0);

  for (const Levels says_nothing : {Levels{0, 255}, {0, 65535}, {0, 0}}) {
    raster = raster_of(widened(ramp(), 8, 29000), kU16);
    raster.set_tagged_range(says_nothing);
    EXPECT_EQ(difference(render(raster, {}), picture_of(ramp())), 0) << says_nothing.high;
  }
}

TEST(DeepSamples, LeaveTransparentPixelsOutOfTheRange) {
  for (const double opaque : {65535, 255}) {
    const Values pixels = {60000, 0, 29000, opaque, 29020, opaque, 29100, opaque};
    const Image image = render(raster_of(pixels, kU16, Alpha::kStraight, 4), {});
    EXPECT_EQ(difference(image, picture_of({4, 1, 1, {255, 0, 51, 255}})), 0) << opaque;
  }
}

TEST(Levels, HoldForEveryPictureOrAreRefused) {
  const std::string deep = deep_png_file(4, {900, 1000, 1020, 1100});
  EXPECT_EQ(
      difference(decoded(deep, {Levels{1000, 1051}}), picture_of({4, 1, 1, {0, 0, 100, 255}})), 0);
  const std::string plain = png_file({1, 1, 3, {10, 30, 200}});
  EXPECT_EQ(pixel_at(decoded(plain, {Levels{10, 61}}), 0, 0), (std::array{0, 100, 255}));
  EXPECT_THAT([&] { decoded(plain, {Levels{29000, 31000}}); }, fails_with("leave nothing"));
  for (const Levels wrong : {Levels{5, 5}, {9, 1}, {0, INFINITY}, {NAN, 1}}) {
    EXPECT_THAT([&] { decoded(deep, {wrong}); }, fails_with("levels are a low number"));
  }
}

}  // namespace
}  // namespace besra::test
