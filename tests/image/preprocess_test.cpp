#include "image/preprocess.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <random>

#include "image/encoders.hpp"
#include "image/pixel_format.hpp"
#include "image/placed_image.hpp"
#include "image/sampling.hpp"
#include "support/tensors.hpp"

namespace besra::test {
namespace {

using enum PixelFormat;
using Color = std::array<int, 3>;

/// Random pixels. Each plane ends at a page that cannot be read, so reading past it is a crash.
class Frame {
 public:
  Frame(PixelFormat format, Size size, int spare_bytes, std::mt19937& random)
      : view{format, size.width, size.height} {
    const std::size_t page = ::getpagesize();
    for (int index = 0; index < plane_count(format); ++index) {
      const PlaneExtent extent = plane_extent(view, index);
      const std::ptrdiff_t pitch = extent.row_bytes + spare_bytes;
      const std::ptrdiff_t bytes = pitch * extent.rows - spare_bytes;
      const std::size_t usable = (bytes + page - 1) / page * page;
      auto* start = static_cast<std::uint8_t*>(::mmap(
          nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
      memory_.emplace_back(start, [=](void* mapped) { ::munmap(mapped, usable + page); });
      ::mprotect(start + usable, page, PROT_NONE);
      std::generate_n(start + usable - bytes, bytes, std::ref(random));
      view.planes[index] = {start + usable - bytes, pitch};
    }
  }

  ImageView view;

 private:
  std::vector<std::shared_ptr<void>> memory_;
};

/// The pixel's three samples, in the order RGB or YUV.
Color samples_at(const ImageView& view, int x, int y) {
  const std::uint8_t* row = plane_row(view, 0, y);
  const auto at = [&](int step, int a, int b, int c) {
    return Color{row[step * x + a], row[step * x + b], row[step * x + c]};
  };
  const int even = x - x % 2;
  const auto chroma = [&](int plane, int column) {
    return plane_row(view, plane, view.format == kNv16 ? y : y / 2)[column];
  };
  // clang-format off
  switch (view.format) {
    case kRgb: return at(3, 0, 1, 2);
    case kBgr: return at(3, 2, 1, 0);
    case kRgba: return at(4, 0, 1, 2);
    case kBgra: return at(4, 2, 1, 0);
    case kArgb: case kAyuv: return at(4, 1, 2, 3);
    case kGray: return at(1, 0, 0, 0);
    case kGrayAlpha: return at(2, 0, 0, 0);
    case kNv12: case kNv16: return {row[x], chroma(1, even), chroma(1, even + 1)};
    case kNv21: return {row[x], chroma(1, even + 1), chroma(1, even)};
    case kI420: return {row[x], chroma(1, x / 2), chroma(2, x / 2)};
    default: return {row[x + x], row[2 * even + 1], row[2 * even + 3]};
  }
  // clang-format on
}

Color rgb_at(const ImageView& view, int x, int y) {
  const Color samples = samples_at(view, x, y);
  if (view.format < kNv12) return samples;
  const YuvMatrix m = yuv_matrix(view.color_space);
  const int luma = std::max(samples[0] - m.y_offset, 0) * m.y_gain + (1 << (YuvMatrix::kBits - 1));
  const int u = samples[1] - 128;
  const int v = samples[2] - 128;
  const auto level = [&](int rise) {
    return std::clamp((luma + rise) >> YuvMatrix::kBits, 0, 255);
  };
  return {level(v * m.v_to_r), level(u * m.u_to_g + v * m.v_to_g), level(u * m.u_to_b)};
}

/// The rules of sampling.hpp, one sample at a time.
Tensor in_plain_loops(const ImageView& view, const Preprocess& rule, const Placement& at) {
  Taps columns;
  Taps rows;
  make_taps(rule.interpolation, view.width, at.resized.width, columns);
  make_taps(rule.interpolation, view.height, at.resized.height, rows);
  const auto resized_across = [&](int x, int y, int c) {
    int sum = 0;
    for (int t = 0; t < columns.count; ++t) {
      const Color rgb = rgb_at(view, std::clamp(columns.first[x] + t, 0, view.width - 1),
                               std::clamp(y, 0, view.height - 1));
      const int level = rule.channels == 1 ? gray_level(rgb[0], rgb[1], rgb[2])
                                           : rgb[rule.color == ColorOrder::kBgr ? 2 - c : c];
      sum += columns.weights[x * columns.count + t] * level;
    }
    return across(rule.interpolation, sum);
  };
  const auto level_at = [&](int x, int y, int c) -> float {
    if (x < 0 || y < 0 || x >= at.resized.width || y >= at.resized.height) return rule.pad[c];
    const auto row = [&](int t) { return resized_across(x, rows.first[y] + t, c); };
    const auto weight = [&](int t) { return rows.weights[y * rows.count + t]; };
    if (is_bilinear(rule.interpolation)) {
      return down_bilinear(row(0), weight(0), row(1), weight(1));
    }
    int sum = 0;
    for (int t = 0; t < rows.count; ++t) sum += weight(t) * row(t);
    return down(sum);
  };
  Tensor result(DType::kF32, {at.input.height, at.input.width, rule.channels});
  float* out = result.values<float>().data();
  for (int y = 0; y < at.input.height; ++y) {
    for (int x = 0; x < at.input.width; ++x) {
      for (int c = 0; c < rule.channels; ++c) {
        *out++ = (level_at(x - at.left, y - at.top, c) - rule.mean[c]) / rule.std[c];
      }
    }
  }
  return result;
}

Tensor fused(const ImageView& view, const Preprocess& rule, Isa isa = active_isa()) {
  static ThreadPool pool(2);
  const Placement at = place(rule, {view.width, view.height});
  Tensor result(DType::kF32, {at.input.height, at.input.width, rule.channels});
  std::ranges::fill(result.values<float>(), NAN);
  preprocess_image(view, rule, at, result.values<float>().data(), pool, isa);
  return result;
}

TEST(Preprocess, EqualsPlainLoopsOnEveryInstructionSet) {
  constexpr int kFormats = static_cast<int>(kAyuv) + 1;
  constexpr int kFilters = static_cast<int>(Interpolation::kNearestExact) + 1;
  std::mt19937 random(1);
  const auto below = [&](int count) { return static_cast<int>(random() % count); };
  for (int trial = 0; trial < kFormats * kFilters * 3; ++trial) {
    SCOPED_TRACE(trial);
    const int most = below(8) == 0 ? 3 : 90;
    Frame frame(static_cast<PixelFormat>(trial % kFormats), {1 + below(most), 1 + below(most)},
                below(2) * below(9), random);
    frame.view.color_space = static_cast<ColorSpace>(below(4));
    const Preprocess rule{.size = {1 + below(50), 1 + below(80)},
                          .short_side = 1 + below(60),
                          .center_crop = below(4) == 0,
                          .resize = static_cast<ResizeMode>(below(3)),
                          .interpolation = static_cast<Interpolation>(trial / kFormats % kFilters),
                          .channels = below(4) == 0 ? 1 : 3,
                          .color = static_cast<ColorOrder>(below(2)),
                          .pad = {3, 114, 250},
                          .mean = {120, 110, 100},
                          .std = {58, 57, 50}};
    const Tensor expected =
        in_plain_loops(frame.view, rule, place(rule, {frame.view.width, frame.view.height}));
    for (const Isa isa : supported_isas()) {
      ASSERT_TRUE(all_close(fused(frame.view, rule, isa), expected)) << name_of(isa);
    }
  }
}

TEST(Preprocess, GivesTheStandardsColourBars) {
  struct Bar {
    ColorSpace space;
    std::array<std::uint8_t, 4> ayuv;
    Color rgb;
  };
  using enum ColorSpace;
  for (const Bar& bar : {Bar{kBt601Narrow, {0, 81, 90, 240}, {255, 0, 0}},
                         {kBt601Narrow, {0, 41, 240, 110}, {0, 0, 255}},
                         {kBt601Full, {0, 150, 44, 21}, {0, 255, 0}},
                         {kBt709Narrow, {0, 173, 42, 26}, {0, 255, 0}},
                         {kBt709Narrow, {0, 235, 128, 128}, {255, 255, 255}},
                         {kBt709Full, {0, 54, 99, 255}, {255, 0, 0}}}) {
    const Image image({kAyuv, 1, 1, {{{bar.ayuv.data()}}}, bar.space});
    for (int c = 0; c < 3; ++c) EXPECT_NEAR(image.pixels()[c], bar.rgb[c], 1) << int{bar.ayuv[1]};
  }
}

TEST(Preprocess, TakesCroppedAndBottomUpViewsAsTheirPackedCopies) {
  const Image whole = picture_of(gradient(80, 60));
  const Preprocess rule{.size = {32, 32}};
  for (const std::ptrdiff_t pitch : {240, -240}) {
    const std::uint8_t* corner = &whole.pixels()[240 * 30 + 3 * 7];
    Image packed(41, 25);
    for (std::ptrdiff_t y = 0; y < 25; ++y) {
      std::copy_n(corner + y * pitch, 123, &packed.pixels()[123 * y]);
    }
    EXPECT_TRUE(
        all_close(fused({kRgb, 41, 25, {{{corner, pitch}}}}, rule), fused(packed, rule), 0));
  }
}

TEST(Preprocess, TakesOddNv12WithAPitchAndItsOwnChromaPointer) {
  std::mt19937 random(2);
  const Frame frame(kNv12, {641, 361}, 704 - 641, random);
  EXPECT_EQ(plane_extent(frame.view, 1).row_bytes, 642);
  EXPECT_EQ(plane_extent(frame.view, 1).rows, 181);
  // The crop has an odd origin.
  const Preprocess rule{.size = {99, 63}, .short_side = 361, .center_crop = true};
  const Placement at = place(rule, {641, 361});
  ASSERT_EQ(std::pair(at.left, at.top), std::pair(-271, -149));
  EXPECT_TRUE(all_close(fused(frame.view, rule), in_plain_loops(frame.view, rule, at)));
  const Image image(frame.view);
  EXPECT_THAT(image.pixels().last(3), testing::ElementsAreArray(rgb_at(frame.view, 640, 360)));
}

TEST(Preprocess, CropsOddNv12FromAnOddOriginToItsLastPixel) {
  std::mt19937 random(3);
  const Frame frame(kNv12, {641, 361}, 704 - 641, random);
  const Rect crop{3, 5, 638, 356};
  const Image whole(frame.view);
  constexpr std::ptrdiff_t kPitch = std::ptrdiff_t{3} * 641;
  const std::uint8_t* corner = &whole.pixels()[kPitch * crop.top + std::ptrdiff_t{3} * crop.left];
  const ImageView expected{kRgb, crop.width, crop.height, {{{corner, kPitch}}}};
  ThreadPool pool(2);
  for (const Size size : {Size{99, 63}, {crop.width, crop.height}}) {
    const PlacedImage placed = place({.size = size}, besra::Frame{frame.view, crop});
    const Tensor actual(DType::kF32, {size.height, size.width, 3});
    preprocess_image(placed.view, placed.preprocess, placed.placement,
                     actual.values<float>().data(), pool);
    EXPECT_TRUE(all_close(actual, fused(expected, placed.preprocess), 0, 0));
  }
}

TEST(Preprocess, FindsChromaBehindPaddedLuma) {
  const std::vector<std::uint8_t> buffer(2000);
  const ImageView nv12 = resolved({kNv12, 21, 11, {{{buffer.data(), 32}}}});
  EXPECT_EQ(nv12.planes[1].data, &buffer[352]);
  EXPECT_EQ(nv12.planes[1].pitch, 32);
  const ImageView i420 = resolved({kI420, 21, 11, {{{buffer.data(), 32}}}});
  EXPECT_EQ(i420.planes[2].data, &buffer[352 + 16 * 6]);
  EXPECT_EQ(i420.planes[2].pitch, 16);
}

TEST(Preprocess, RefusesViewsAndSettingsThatMakeNoSense) {
  const std::uint8_t bytes[64] = {};
  EXPECT_THAT([&] { resolved({kRgb, 4, 4, {{{bytes, 11}}}}); }, fails_with("a row takes 12"));
  EXPECT_THAT([&] { resolved({kRgb, 0, 4, {{{bytes}}}}); }, fails_with("no pixels"));
  EXPECT_THAT([] { resolved({kRgb, 4, 4}); }, fails_with("no data"));
  EXPECT_THAT([] { overridden(Preprocess(), {.std = {{1, 0, 1}}}); }, fails_with("positive"));
  EXPECT_THAT([] { overridden(Preprocess(), {.size = Size{99999, 1}}); }, fails_with("limit"));
}

TEST(Placement, FollowsEachFamilysRule) {
  const Placement letterbox = place({.size = {1280, 1280}}, {3775, 1571});
  EXPECT_EQ(letterbox.resized, (Size{1280, 533}));
  EXPECT_EQ(letterbox.top, 373);
  const Placement corner = place({.size = {416, 416}, .resize = ResizeMode::kTopLeft}, {100, 200});
  EXPECT_EQ(std::pair(corner.resized, corner.left), std::pair(Size{208, 416}, 0));
  EXPECT_EQ(place({.size = {640, 640}}, {10000, 1}).resized, (Size{640, 1}));

  const Preprocess detr{
      .short_side = 800, .long_side_limit = 1333, .rounding = Preprocess::Rounding::kDown};
  EXPECT_EQ(place(detr, {640, 480}).input, (Size{1066, 800}));
  EXPECT_EQ(place(detr, {1080, 1920}).input, (Size{750, 1333}));

  const Preprocess classifier{.size = {224, 224}, .short_side = 256, .center_crop = true};
  const Placement crop = place(classifier, {500, 250});
  EXPECT_EQ(std::tuple(crop.resized, crop.left, crop.top), std::tuple(Size{512, 256}, -144, -16));
  EXPECT_EQ(overridden(classifier, {.size = Size{448, 448}}).short_side, 512);
}

TEST(Placement, PadsALetterboxToItsStride) {
  const Preprocess rule{.size = {640, 640}, .pad_stride = 32};
  const auto placed = [](const Preprocess& preprocess, Size source) {
    const Placement at = place(preprocess, source);
    return std::tuple(at.input, at.resized, at.left, at.top);
  };
  EXPECT_EQ(placed(rule, {1920, 1080}), std::tuple(Size{640, 384}, Size{640, 360}, 0, 12));
  EXPECT_EQ(placed(rule, {427, 640}), std::tuple(Size{448, 640}, Size{427, 640}, 10, 0));
  EXPECT_EQ(placed(rule, {10000, 1}), std::tuple(Size{640, 32}, Size{640, 1}, 0, 15));
  EXPECT_EQ(placed(overridden(rule, {.size = Size{300, 300}}), {640, 480}),
            std::tuple(Size{320, 256}, Size{320, 240}, 0, 8));
  EXPECT_EQ(placed(overridden(rule, {.resize = ResizeMode::kLetterbox}), {1920, 1080}),
            std::tuple(Size{640, 640}, Size{640, 360}, 0, 140));
}

/// The input for a grey picture, in levels, with a Gaussian filter.
Tensor blurred(const std::vector<std::uint8_t>& levels, int width, Size input, ResizeMode resize,
               Interpolation filter = Interpolation::kGaussian) {
  const Size size{width, static_cast<int>(levels.size()) / width};
  ImageView view{kGray, size.width, size.height};
  view.planes[0] = {levels.data(), width};
  const Preprocess rule{.size = input,
                        .resize = resize,
                        .interpolation = filter,
                        .channels = 1,
                        .pad = {100},
                        .std = {1}};
  const Tensor result(DType::kF32, {input.height, input.width});
  ThreadPool pool(2);
  preprocess_image(view, rule, place(rule, size), result.values<float>().data(), pool);
  return result;
}

TEST(GaussianFilter, BlursWithAMirrorAtTheEdge) {
  // A step of 3 has a sigma of 1, and samples the pixels 1, 4 and 7. The first sees pixel 2 at a
  // distance of 1, and its mirror image at 3.
  const auto height = [](float d) { return std::exp(-d * d / 2); };
  const float peak = 200 / (1 + 2 * (height(1) + height(2) + height(3)));
  EXPECT_TRUE(all_close(
      blurred({0, 0, 200, 0, 0, 0, 0, 0, 0}, 9, {3, 1}, ResizeMode::kStretch),
      make_tensor<float>({1, 3}, {peak * (height(1) + height(3)), peak * height(2), 0}), 1e-3));
}

TEST(GaussianFilter, PadsBeforeItResizes) {
  EXPECT_TRUE(all_close(blurred({0, 20}, 2, {4, 4}, ResizeMode::kTopLeft),
                        make_tensor<float>({4, 4}, {0, 5, 15, 20, 25, 28.75, 36.25, 40, 75, 76.25,
                                                    78.75, 80, 100, 100, 100, 100})));
}

TEST(GaussianFilter, MirrorsWhatScipyEnlarges) {
  EXPECT_TRUE(
      all_close(blurred({0, 20}, 2, {4, 1}, ResizeMode::kStretch, Interpolation::kGaussianScipy),
                make_tensor<float>({1, 4}, {5, 5, 15, 15})));
}

TEST(Sampling, LinesUpTheFirstPixelsOrBothEnds) {
  const auto places = [](Interpolation filter) {
    Taps taps;
    make_taps(filter, 10, 4, taps);
    std::vector<double> all(4);
    for (int i = 0; i < 4; ++i) all[i] = taps.first[i] + taps.weights[2 * i + 1] / 2048.0;
    return all;
  };
  EXPECT_EQ(places(Interpolation::kBilinear), (std::vector{0.75, 3.25, 5.75, 8.25}));
  EXPECT_EQ(places(Interpolation::kAsymmetric), (std::vector{0.0, 2.5, 5.0, 7.5}));
  EXPECT_EQ(places(Interpolation::kAlignCorners), (std::vector{0.0, 3.0, 6.0, 9.0}));
  Taps nearest;
  make_taps(Interpolation::kNearestExact, 10, 4, nearest);
  EXPECT_EQ(nearest.first, (std::vector{1, 3, 6, 8}));
}

}  // namespace
}  // namespace besra::test
