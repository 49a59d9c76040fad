#include <malloc.h>

#include <climits>
#include <numbers>

#include "besra/detection.hpp"
#include "image/encoders.hpp"
#include "image/font.hpp"
#include "support/tensors.hpp"

namespace besra::test {
namespace {

constexpr int kSide = 300;

Image drawn(const Detection& detection) {
  Image image(kSide, kSide);
  draw(image, {.items = {detection}});
  return image;
}

int brightness(const Image& image, int x, int y) {
  const auto pixel = image.pixels().subspan(3L * (y * image.width() + x), 3);
  return pixel[0] + pixel[1] + pixel[2];
}

/// How many pixels of the rows from `top` to `bottom` are nearly white.
int white_pixels(const Image& image, int top, int bottom) {
  int count = 0;
  for (int y = top; y < bottom; ++y) {
    for (int x = 0; x < image.width(); ++x) count += brightness(image, x, y) > 600 ? 1 : 0;
  }
  return count;
}

TEST(Draw, OutlinesABoxAndWritesAboveIt) {
  const Image image = drawn({.label = "person", .score = 0.9F, .box = {100, 100, 200, 250}});
  for (const auto& [x, y] : {std::pair{100, 170}, {199, 170}, {150, 249}}) {
    EXPECT_GT(brightness(image, x, y), 0) << x;
  }
  for (const auto& [x, y] : {std::pair{99, 170}, {200, 170}, {150, 250}, {150, 170}}) {
    EXPECT_EQ(brightness(image, x, y), 0) << x;
  }
  EXPECT_GT(white_pixels(image, 80, 100), 30);
}

TEST(Draw, KeepsALabelInsideThePicture) {
  const auto text_of = [](Box box) {
    return white_pixels(drawn({.label = "person", .box = box}), 0, kSide);
  };
  EXPECT_EQ(text_of({290, 0, 300, 10}), text_of({100, 100, 110, 110}));
}

TEST(Draw, TurnsARotatedBoxClockwise) {
  const RotatedBox rotated{150, 150, 200, 20, std::numbers::pi_v<float> / 4};
  const Image image = drawn({.box = {72, 72, 228, 228}, .rotated = rotated});
  EXPECT_GT(brightness(image, 220, 220), 0);
  EXPECT_EQ(brightness(image, 79, 220), 0);
  EXPECT_EQ(brightness(image, 72, 150), 0) << "the upright box is not drawn";
}

TEST(Draw, TintsAMaskAndMarksVisibleKeypoints) {
  Mask mask{100, 100, 20, 20, std::vector<std::uint8_t>(400, 1)};
  std::fill_n(mask.pixels.begin(), 100, 0);
  const Image image = drawn(
      {.box = {50, 50, 250, 250}, .keypoints = {{200, 200, 1}, {200, 150, 0.1F}}, .mask = mask});
  EXPECT_EQ(brightness(image, 110, 104), 0);
  EXPECT_GT(brightness(image, 110, 112), 0);
  EXPECT_GT(brightness(image, 110, 105), brightness(image, 110, 112));
  EXPECT_GT(brightness(image, 200, 200), 600);
  EXPECT_EQ(brightness(image, 200, 150), 0);
}

TEST(Draw, LeavesOutWhatFallsOutside) {
  for (const float far : {1e30F, -1e30F, INFINITY, NAN}) {
    Detection detection{.label = std::string(5000, '\xff'),
                        .box = {far, far, far, far},
                        .keypoints = std::vector<Keypoint>(17, {far, far}),
                        .mask = Mask{INT_MAX, INT_MIN, 1, 1, {1}}};
    EXPECT_EQ(brightness(drawn(detection), 150, 150), 0);
    detection.rotated = RotatedBox{far, far, 10, 10, far};
    EXPECT_EQ(brightness(drawn(detection), 150, 150), 0);
  }
}

TEST(Font, ReadsUtf8AndReplacesTheRest) {
  EXPECT_EQ(code_points("café\n\xff!"), L"café \ufffd!");
  EXPECT_NE(render_text(L"é", 20).values, render_text(L"e", 20).values);
}

TEST(Font, DrawsChineseJapaneseAndKoreanWithTheSystemsFonts) {
  const Warnings warnings;
  const Coverage one = render_text(L"一", 40);
  if (!warnings.lines.empty()) GTEST_SKIP() << warnings.lines[0];
  // The character is a single flat stroke, an em wide, where a missing one is a tall box.
  int inked_rows = 0;
  for (auto row = one.values.begin(); row != one.values.end(); row += one.width) {
    inked_rows += *std::max_element(row, row + one.width) > 127 ? 1 : 0;
  }
  EXPECT_THAT(inked_rows, testing::AllOf(testing::Ge(1), testing::Le(6)));
  EXPECT_NEAR(one.width, 34, 1);
  EXPECT_NE(render_text(L"いぬ", 20).values, render_text(L"ねこ", 20).values);
  EXPECT_NE(render_text(L"개", 20).values, render_text(L"소", 20).values);
  EXPECT_EQ(render_text(L"\u1100\u1162", 20).values, render_text(L"개", 20).values)
      << "as macOS spells it in a folder's name";
  EXPECT_GT(white_pixels(drawn({.label = "自転車", .box = {100, 100, 200, 250}}), 80, 100), 10);
  EXPECT_THAT(warnings.lines, testing::IsEmpty());
}

TEST(Font, MemoryIsFlatOverThousandsOfLabels) {
  const auto render_labels = [](int first, int count) {
    for (int id = first; id < first + count; ++id) {
      render_text(L"自転車 개 #" + std::to_wstring(id), 12 + id % 20);
    }
  };
  const Warnings warnings;
  render_labels(0, 1000);
  if (!warnings.lines.empty()) GTEST_SKIP() << warnings.lines[0];
  const std::size_t heap = ::mallinfo2().uordblks;
  render_labels(1000, 4000);
  EXPECT_LT(::mallinfo2().uordblks, heap + 4000 * 32);  // Less than one allocation a label.
}

}  // namespace
}  // namespace besra::test

/// fontconfig keeps the fonts' properties by offsets, which LeakSanitizer cannot follow. A real
/// leak there is for MemoryIsFlatOverThousandsOfLabels to find.
extern "C" BESRA_API const char* __lsan_default_suppressions() { return "leak:libfontconfig.so\n"; }
