// What a picture's own range leaves out, and what it keeps.

#include <cfloat>
#include <cmath>
#include <random>

#include "image/encoders.hpp"
#include "image/render.hpp"
#include "support/tensors.hpp"

namespace besra::test {
namespace {

using enum DType;

constexpr int kWidth = 200, kHeight = 150;

class OwnRange : public testing::Test {
 protected:
  /// Sets the samples of a rectangle to `value(x, y)`.
  template <class Value>
  void paint(int left, int top, int width, int height, const Value& value) {
    for (int y = top; y < top + height; ++y) {
      for (int x = left; x < left + width; ++x) values[y * kWidth + x] = value(x, y);
    }
  }
  void fill(int left, int top, int width, int height, double value) {
    paint(left, top, width, height, [&](int, int) { return value; });
  }
  void scatter(int left, int top, int width, int height, double low, int count) {
    paint(left, top, width, height, [&](int, int) { return low + random() % count; });
  }
  /// A thermal scene, from 7800 to 8310.
  void paint_scene() {
    paint(0, 0, kWidth, kHeight,
          [&](int x, int y) { return 7800 + 2 * scene.values[y * kWidth + x]; });
  }

  Image shown(DType dtype = kU16) {
    return render(
        {Tensor::borrow(kF64, {kHeight, kWidth, 1}, values.data()).to(dtype), Colors::kGray}, {});
  }
  /// The greatest error among the pixels that are still the scene's.
  int scene_error(DType dtype = kU16) {
    const Image image = shown(dtype);
    int error = 0;
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (values[i] != 7800 + 2 * scene.values[i]) continue;
      error = std::max(error, std::abs(image.pixels()[3 * i] - scene.values[i]));
    }
    return error;
  }

  const Samples scene = patchwork(kWidth, kHeight, 1);
  std::vector<double> values = std::vector<double>(kWidth * kHeight);
  std::mt19937 random{1};
};

TEST_F(OwnRange, LeavesOutBlankAndSaturatedAreasOfAnyValueAndSize) {
  const struct {
    DType dtype;
    double side, top;
  } cases[] = {{kU16, 65535, 65535},      {kU16, 16383, 0},         {kU16, 12345, 1},
               {kI16, -32768, 32767},     {kF32, -9999, 0},         {kF32, NAN, 1e20},
               {kF32, FLT_MAX, -FLT_MAX}, {kF64, DBL_MAX, -DBL_MAX}};
  for (const auto& [dtype, side, top] : cases) {
    for (const int width : {3, 30, 120}) {
      paint_scene();
      fill(0, 0, width, kHeight, side);
      fill(0, 0, kWidth, 10, top);
      EXPECT_EQ(scene_error(dtype), 0) << side << ' ' << width;
    }
  }
}

TEST_F(OwnRange, LeavesOutRowsOfTelemetry) {
  for (const int rows : {1, 2, 4}) {
    paint_scene();
    scatter(0, 0, kWidth, rows, 0, 65536);
    EXPECT_EQ(scene_error(), 0) << rows;
  }
}

TEST_F(OwnRange, LeavesOutSmallThingsFarFromAScene) {
  for (const int side : {4, 12, 24}) {
    paint_scene();
    scatter(20, 20, side, side, 16000, 300);
    scatter(60, 20, side, side, 1000, 300);
    EXPECT_EQ(scene_error(), 0) << side;
    EXPECT_EQ(pixel_at(shown(), 21, 21)[0], 255);
    EXPECT_EQ(pixel_at(shown(), 61, 21)[0], 0);
  }
}

TEST_F(OwnRange, LeavesOutASmallHotThingInANoisyScene) {
  paint(0, 0, kWidth, kHeight, [&](int x, int) { return 7800 + 2 * x + random() % 100; });
  scatter(20, 20, 12, 12, 16000, 300);
  EXPECT_GT(pixel_at(shown(), kWidth - 1, 100)[0], 190);
}

TEST_F(OwnRange, KeepsTheDetailOfAWarmThingInAScene) {
  paint_scene();
  paint(20, 20, 30, 51, [](int, int y) { return 9330 + 10 * (y - 19); });
  const Image image = shown();
  EXPECT_EQ(pixel_at(image, 25, 70)[0], 255);
  EXPECT_NEAR(pixel_at(image, 25, 22)[0], 195, 1);
}

TEST_F(OwnRange, KeepsTheDetailOfASmallWarmThingInAnEmptySky) {
  for (const int slope : {0, 1}) {
    paint(0, 0, kWidth, kHeight, [&](int x, int) { return 7000 + slope * x + random() % 8; });
    paint(20, 20, 20, 21, [](int, int y) { return 8530 + 50 * (y - 20); });
    const Image image = shown();
    EXPECT_LT(pixel_at(image, 100, 100)[0], 12) << slope;
    EXPECT_NEAR(pixel_at(image, 25, 20)[0], 154, 1) << slope;
    EXPECT_EQ(pixel_at(image, 25, 40)[0], 255) << slope;
  }
}

TEST_F(OwnRange, ShowsTwoLevelsAsBlackAndWhite) {
  for (const int noise : {1, 6}) {
    for (const int side : {20, 60, 140}) {
      scatter(0, 0, kWidth, kHeight, 29000, noise);
      scatter(5, 5, side, side, 30000, noise);
      const Image image = shown();
      EXPECT_LE(pixel_at(image, 0, 0)[0], 1) << noise << ' ' << side;
      EXPECT_GE(pixel_at(image, 9, 9)[0], 254) << noise << ' ' << side;
    }
  }
}

TEST_F(OwnRange, FindsOneWarmPixelWhereverItIs) {
  for (int x = 50; x < 58; ++x) {
    fill(0, 0, kWidth, kHeight, 29000);
    fill(x, 70, 1, 1, 29100);
    EXPECT_EQ(pixel_at(shown(), x, 70)[0], 255) << x;
    EXPECT_EQ(pixel_at(shown(), 0, 0)[0], 0) << x;
  }
}

}  // namespace
}  // namespace besra::test
