// The way of host images to the GPU. preprocess_test.cpp checks the pixels that arrive.
#include <thread>

#include "backends/cuda/driver/cards.hpp"
#include "backends/cuda/pipeline/parts.hpp"
#include "backends/cuda/pipeline/pinned_rows.hpp"
#include "backends/cuda/pipeline/staging.hpp"
#include "besra/besra.hpp"
#include "cuda/comparisons.hpp"
#include "cuda/device_tensor.hpp"
#include "cuda/samples.hpp"
#include "support/cell_detector.hpp"
#include "support/gpu.hpp"
#include "support/tensors.hpp"

namespace besra::cuda {
namespace {

using testing::ElementsAre;

Footprint footprint_of(PixelFormat format, Size size, const Preprocess& preprocess) {
  return Footprints().of({{format, size.width, size.height}, preprocess, place(preprocess, size)});
}

Preprocess stretch_to(Size size, Interpolation interpolation = Interpolation::kBilinear) {
  return {.size = size, .resize = ResizeMode::kStretch, .interpolation = interpolation};
}

TEST(ImageFootprint, LeavesOutTheLinesThatHaveNoWeight) {
  const Footprint third = footprint_of(PixelFormat::kRgb, {12, 9}, stretch_to({4, 3}));
  EXPECT_THAT(third.rows[0]->lines, ElementsAre(1, 4, 7));
  EXPECT_THAT(third.columns->lines, ElementsAre(1, 4, 7, 10));
  const Footprint cubic =
      footprint_of(PixelFormat::kBgra, {12, 9}, stretch_to({4, 3}, Interpolation::kBicubic));
  EXPECT_THAT(cubic.rows[0]->lines, ElementsAre(1, 4, 7));

  const Footprint sixth = footprint_of(PixelFormat::kNv12, {12, 12}, stretch_to({2, 2}));
  EXPECT_THAT(sixth.rows[0]->lines, ElementsAre(2, 3, 8, 9));
  EXPECT_THAT(sixth.rows[1]->lines, ElementsAre(1, 4));
  EXPECT_EQ(sixth.columns, nullptr);

  const Footprint all = footprint_of(PixelFormat::kRgb, {768, 576}, {.size = {640, 640}});
  EXPECT_EQ(all.rows[0], nullptr);
  EXPECT_EQ(all.columns, nullptr);
}

TEST(ImageFootprint, LeavesOutWhatACenterCropCutsOff) {
  const Preprocess crop{.size = {2, 2}, .short_side = 4, .center_crop = true};
  const Footprint middle = footprint_of(PixelFormat::kRgb, {16, 8}, crop);
  EXPECT_THAT(middle.rows[0]->lines, ElementsAre(2, 3, 4, 5));
  EXPECT_THAT(middle.columns->lines, ElementsAre(6, 7, 8, 9));
}

TEST(ImageFootprint, IsAFewEvenSequencesForTheUsualVideoSizes) {
  const std::vector<std::uint8_t> pixels(8 * 2160);
  const auto sequences = [&](int height) {
    const ImageView view{PixelFormat::kGray, 8, height, {{{pixels.data(), 8}}}};
    return count_sequences({view, 0, footprint_of(view.format, {8, height}, stretch_to({8, 360}))});
  };
  EXPECT_THAT((std::array{sequences(720), sequences(1080), sequences(1440), sequences(2160),
                          sequences(2003)}),
              ElementsAre(1, 1, 2, 2, 0));
}

TEST(SharedHostThreads, DoEachTaskOnceForCallersAtOnceAndPassOnAnError) {
  HostThreads threads({.threads = 3});
  std::array<std::vector<int>, 3> done;
  {
    std::vector<std::jthread> callers;
    callers.reserve(done.size());
    for (std::vector<int>& own : done) {
      own.resize(500);
      callers.emplace_back([&] {
        const auto caller = std::this_thread::get_id();
        threads.for_each(
            500, [&](int64_t i) { ++own[i]; },
            [&] { EXPECT_EQ(std::this_thread::get_id(), caller); });
      });
    }
  }
  EXPECT_THAT(done, testing::Each(testing::Each(1)));
  EXPECT_THAT([&] { threads.for_each(50, [](int64_t i) { require(i != 20, "task {}", i); }); },
              test::fails_with("task 20"));
}

TEST(PartsOfABatch, AreForLargeUploadsThatWouldHoldUpAQuickNetwork) {
  const auto size = [](int side, int filters, int room, const DeviceInfo& device) {
    test::Sketch s;
    s.show(s.conv(s.conv(s.input({1, side, side, 3}), 128), filters, 3));
    return part_size({.graph = s.graph, .input_size = {side, side}}, room, device, true);
  };
  DeviceInfo h100 = card_named("h100");
  EXPECT_EQ(size(640, 8, 32, h100), 8);
  EXPECT_EQ(size(640, 8, 16, h100), 8);
  EXPECT_EQ(size(640, 8, 128, h100), 32);
  EXPECT_EQ(size(640, 8, 8, h100), 0);
  EXPECT_EQ(size(64, 8, 32, h100), 0);
  EXPECT_EQ(size(640, 256, 32, h100), 0);
  EXPECT_EQ(size(640, 8, 32, card_named("t4")), 0);
  h100.is_integrated = true;
  EXPECT_EQ(size(640, 8, 32, h100), 0);
}

class HostImages : public test::GpuTest {
 protected:
  /// Each of twelve in a row has its own result.
  static Image picture(int number) {
    Image image(number % 5 == 0 ? 288 : 96, number % 5 == 0 ? 192 : 64);
    test::paint_cell(image, number % 3, number / 3 % 2, number / 6 % 2);
    return image;
  }

  /// The first, the second and the third of every three are in ordinary, pinned and device memory.
  std::vector<ImageView> in_every_memory(int count) {
    constexpr int kDistinct = 13;
    std::vector<ImageView> views;
    for (int i = 0; i < std::min(count, kDistinct); ++i) {
      const Image image = picture(i);
      Tensor pixels = pinned(DType::kU8, {std::ssize(image.pixels())}, i % 3 == 1 ? "cuda" : "cpu");
      std::ranges::copy(image.pixels(), pixels.values<std::uint8_t>().begin());
      if (i % 3 == 2) pixels = test::to_device(pixels);
      views.push_back(image);
      views.back().planes[0].data = pixels.values<std::uint8_t>().data();
      views.back().on_device = i % 3 == 2;
      owners_.push_back(pixels);
    }
    for (int i = kDistinct; i < count; ++i) views.push_back(views[i % kDistinct]);
    return views;
  }

  void expect_own_results(const Detector& detector, int count) {
    const std::vector<ImageView> views = in_every_memory(count);
    const std::vector<Detections> results = detector.detect(views);
    ASSERT_EQ(results.size(), count);
    for (int i = 0; i < count; ++i) {
      SCOPED_TRACE(i);
      ASSERT_EQ(results[i].size(), 1);
      if (i < 13) test::expect_same(results[i], cpu_.detect(picture(i)), 0.5F, 5e-3F);
      test::expect_same(results[i], results[i % 13], 0, 0);
    }
  }

  test::TempFolder folder_;
  const fs::path model_ = test::write_cell_detector(folder_);
  const Detector cpu_{model_, {.threads = 1}};
  std::vector<Tensor> owners_;
};

TEST_F(HostImages, KeepTheirPlacesInAnOverlongBatch) {
  expect_own_results(Detector(model_, {.device = "cuda", .threads = 3, .batch = {4, 4, 4}}), 27);
}

TEST_F(HostImages, KeepTheirPlacesInParts) {
  ASSERT_EQ(part_size({.input_size = {96, 64}}, 1024, Device::current().info(), true),
            Device::current().info().is_integrated ? 0 : 512);
  expect_own_results(Detector(model_, {.device = "cuda", .batch = {1, 1, 1024}}), 1600);
}

TEST_F(HostImages, AreRefusedIfTheyLieOnTheDevice) {
  const Detector detector(model_, {.device = "cuda", .batch = {2, 2, 2}});
  std::vector<ImageView> views = in_every_memory(6);
  views.back().on_device = false;
  EXPECT_THAT([&] { detector.detect(views); }, test::fails_with("is not marked on_device"));
  expect_own_results(detector, 6);
}

TEST_F(HostImages, AreNotCopiedFromPinnedMemoryOnAnIntegratedGpu) {
  const std::vector<ImageView> views = in_every_memory(2);
  const std::array images{place({.size = {96, 64}}, Frame{views[0]}),
                          place({.size = {96, 64}}, Frame{views[1]})};
  for (const bool reads_pageable : {false, true}) {
    Staging staging(std::make_shared<HostThreads>(Options{.threads = 1}),
                    {.is_integrated = true, .reads_pageable_memory = reads_pageable});
    const std::vector<DeviceImage> seen = staging.upload(images, Stream());
    EXPECT_EQ(seen[0].view.planes[0].data == views[0].planes[0].data, reads_pageable);
    EXPECT_EQ(seen[1].view.planes[0].data, views[1].planes[0].data);
  }
}

TEST_F(HostImages, GetZeroedPinnedMemory) {
  const Tensor memory = pinned(DType::kF32, {3, 5});
  EXPECT_THAT(memory.values<float>(), testing::AllOf(testing::SizeIs(15), testing::Each(0)));
  const auto* bytes = static_cast<const std::uint8_t*>(memory.data());
  EXPECT_TRUE(as_pinned({PixelFormat::kGray, 20, 3, {{{bytes, 20}}}}));
  EXPECT_FALSE(as_pinned(resolved(in_every_memory(1).front())));
  EXPECT_EQ(pinned(DType::kU8, {0, 3}).size(), 0);
  EXPECT_THAT([] { pinned(DType::kU8, {-1}); }, test::fails_with("negative extent"));
  EXPECT_THAT([] { pinned(DType::kU8, {1}, "cuda:999"); }, test::fails_with("no GPU number 999"));
}

}  // namespace
}  // namespace besra::cuda
