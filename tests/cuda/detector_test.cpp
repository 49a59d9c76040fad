// The public API on a GPU.
#include <sys/resource.h>

#include <atomic>
#include <thread>

#include "besra/besra.hpp"
#include "cuda/caller_arrays.hpp"
#include "cuda/comparisons.hpp"
#include "cuda/device_tensor.hpp"
#include "support/cell_detector.hpp"
#include "support/gpu.hpp"
#include "support/tensors.hpp"

namespace besra::cuda {
namespace {

class GpuDetector : public test::GpuTest {
 protected:
  /// Of different sizes. The third is blank.
  static std::vector<Image> pictures() {
    std::vector<Image> images;
    for (int i = 0; i < 5; ++i) {
      Image& image = images.emplace_back(96 * (i + 1), 64 * (i + 1));
      if (i == 2) continue;
      test::paint_cell(image, i % 3, i % 2, 0);
      test::paint_cell(image, (i + 1) % 3, 1, 1, 200 - 10 * i);
    }
    return images;
  }

  static void expect_same(const Detections& actual, const Detections& expected) {
    test::expect_same(actual, expected, 0.5F, 5e-3F);
  }

  test::TempFolder folder_;
  const fs::path model_ = test::write_cell_detector(folder_);
  const Detector cpu_{model_, {.threads = 1}};
  const std::vector<Image> images_ = pictures();
  const std::vector<ImageView> views_{images_.begin(), images_.end()};
};

TEST_F(GpuDetector, GivesEachImageOfAnOverlongBatchItsOwnResult) {
  const Detector detector(model_, {.device = "cuda", .batch = {1, 1, 4}});
  for (const std::size_t count : {5, 3}) {
    const std::vector<Detections> results = detector.detect(std::span(views_).first(count));
    ASSERT_EQ(results.size(), count);
    for (std::size_t i = 0; i < count; ++i) {
      EXPECT_EQ(results[i].size(), i == 2 ? 0 : 2);
      expect_same(results[i], detector.detect(views_[i]));
      expect_same(results[i], cpu_.detect(views_[i]));
    }
  }
}

TEST_F(GpuDetector, TakesThresholdsOnEachCall) {
  const Detector detector(model_, {.device = "cuda"});
  const Detections both = detector.detect(views_[0], {.score = 0.001F});
  ASSERT_GE(both.size(), 2);
  EXPECT_EQ(detector.detect(views_[0], {.score = (both[0].score + both[1].score) / 2}).size(), 1);
  for (const float score : {0.5F, 0.001F}) {
    expect_same(detector.detect(views_[0], {.score = score}),
                cpu_.detect(views_[0], {.score = score}));
  }
}

TEST_F(GpuDetector, FillsTheCallersArraysOnTheCallersStream) {
  constexpr int kCapacity = 3;
  const Detector detector(model_, {.device = "cuda", .batch = {1, 1, 4}});
  std::vector<Tensor> pixels;
  std::vector<ImageView> views = views_;
  for (ImageView& view : views) {
    pixels.push_back(test::to_device(Tensor::borrow(
        DType::kU8, {view.height, view.width, 3}, const_cast<std::uint8_t*>(view.planes[0].data))));
    view.planes[0].data = pixels.back().values<std::uint8_t>().data();
    view.on_device = true;
  }
  const auto array = [](DType dtype, int64_t size) {
    return test::to_device(test::random_tensor({size}, 1, 5, 9).to(dtype));
  };
  std::array arrays{array(DType::kI32, 5), array(DType::kF32, 5 * kCapacity * 4),
                    array(DType::kF32, 5 * kCapacity), array(DType::kI32, 5 * kCapacity)};
  const DeviceDetections results{kCapacity, arrays[0].values<int>().data(),
                                 arrays[1].values<float>().data(), arrays[2].values<float>().data(),
                                 arrays[3].values<int>().data()};
  const Stream stream;
  detector.enqueue(views, results, stream.handle());
  // A call that follows at once, with other images and thresholds, must not disturb it.
  detector.detect(std::span(views_).last(4), {.score = 1});
  EXPECT_THAT([&] { detector.enqueue(views_, results, stream.handle()); },
              test::fails_with("on_device"));

  for (Tensor& tensor : arrays) tensor = test::to_host(tensor, stream);
  for (int image = 0; image < 5; ++image) {
    const Detections expected = cpu_.detect(views_[image]);
    ASSERT_EQ(arrays[0].values<int>()[image], expected.size());
    for (int i = 0; i < kCapacity; ++i) {
      const Detection wanted = i < std::ssize(expected) ? expected[i] : Detection{.class_id = -1};
      const int at = image * kCapacity + i;
      const Box& box = wanted.box;
      EXPECT_THAT(arrays[1].values<float>().subspan(4 * at, 4),
                  testing::Pointwise(testing::FloatNear(0.5F), {box.x1, box.y1, box.x2, box.y2}));
      EXPECT_NEAR(arrays[2].values<float>()[at], wanted.score, 5e-3);
      EXPECT_EQ(arrays[3].values<int>()[at], wanted.class_id);
    }
  }
}

TEST_F(GpuDetector, MergesTilesInBothKindsOfCall) {
  const Detector detector(model_, {.device = "cuda", .batch = {1, 1, 4}});
  const DetectOptions options{.tile = Size{200, 160}};
  const Frame cropped{views_[4], Rect{7, 5, 400, 300}};
  const Detections found = detector.detect(cropped, options);
  ASSERT_FALSE(found.empty());
  const Detections expected = cpu_.detect(cropped, options);
  EXPECT_EQ(found[0].label, expected[0].label);
  expect_same(found, expected);

  std::vector<Tensor> pixels;
  std::vector<ImageView> views{views_[0], views_[3]};
  for (ImageView& view : views) {
    pixels.push_back(test::to_device(Tensor::borrow(
        DType::kU8, {view.height, view.width, 3}, const_cast<std::uint8_t*>(view.planes[0].data))));
    view.planes[0].data = pixels.back().values<std::uint8_t>().data();
    view.on_device = true;
  }
  const test::CallerArrays arrays({}, 2, 20);
  const Stream stream;
  detector.enqueue(views, arrays.get(), stream.handle(), options);
  for (int i = 0; i < 2; ++i) {
    expect_same(arrays.read(i, {views[i].width, views[i].height}, stream),
                detector.detect(views[i], options));
  }
}

TEST_F(GpuDetector, RefusesArraysForWhatTheModelDoesNotGive) {
  const Detector detector(model_, {.device = "cuda"});
  const auto refuses = [&](const DeviceDetections& results, const std::string& text) {
    EXPECT_THAT([&] { detector.enqueue(views_, results, nullptr); }, test::fails_with(text));
  };
  refuses(test::CallerArrays({.keypoint_count = 17}, 5, 1).get(), "17 keypoints");
  refuses(test::CallerArrays({.has_rotated_boxes = true}, 5, 1).get(), "rotated boxes");
  refuses(test::CallerArrays({.has_masks = true}, 5, 1, 100).get(), "arrays for masks");
  refuses(test::CallerArrays({.has_masks = true}, 5, 1, 0).get(), "mask_capacity");
}

TEST_F(GpuDetector, RefusesHostMemoryThatIsMarkedAsTheDevices) {
  const Detector detector(model_, {.device = "cuda"});
  ImageView view = views_[0];
  view.on_device = true;
  EXPECT_THAT([&] { detector.detect(view); },
              test::fails_with("is not in memory that GPU 0 can reach"));
  EXPECT_EQ(detector.detect(views_[0]).size(), 2);
}

TEST_F(GpuDetector, DecodesFilesOfAnyFormatAndNamesADamagedOne) {
  std::vector<Bytes> files;
  std::vector<std::span<const std::byte>> contents;
  for (const Image& image : images_) {
    const fs::path path =
        folder_ / fmt::format("{}.{}", files.size(), files.size() == 1 ? "png" : "jpg");
    write_image(path, image);
    contents.push_back(files.emplace_back(map_file(path)).span);
  }
  const Detector detector(model_, {.device = "cuda"});
  const std::vector<Detections> results = detector.detect_encoded(contents);
  ASSERT_EQ(results.size(), files.size());
  for (std::size_t i = 0; i < files.size(); ++i) {
    // JPEG decoders may differ by a few levels.
    test::expect_same(results[i], cpu_.detect(decode_image(contents[i])), 0.5F, 0.02F);
  }
  contents[3] = contents[3].first(contents[3].size() / 2);
  EXPECT_THAT([&] { detector.detect_encoded(contents); },
              test::fails_with("file 3: JPEG: the file is cut short"));
}

TEST_F(GpuDetector, ClonesRunAtOnceAndOutliveTheirParent) {
  std::optional<Detector> parent(std::in_place, model_, Options{.device = "cuda"});
  const std::vector<Detections> expected = cpu_.detect(views_);
  const Detector common = parent->clone();
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (int i = 0; i < 8; ++i) {
    threads.emplace_back([&, i, own = parent->clone()] {
      for (int turn = 0; turn < 20; ++turn) {
        const int image = (i + turn) % 5;
        expect_same((turn % 2 == 0 ? own : common).detect(views_[image]), expected[image]);
      }
    });
  }
  parent.reset();
}

TEST_F(GpuDetector, ASessionRunsAMultipleOfAFixedBatchAtOnce) {
  const Tensor input = test::random_tensor({3, 3, 64, 96}, 1, 0, 1);
  const std::vector<Tensor> actual = Session(model_, {.device = "cuda"}).run({&input, 1});
  EXPECT_LT(test::relative_error(actual[0], Session(model_).run({&input, 1})[0]), 2e-3);
}

TEST_F(GpuDetector, LeaksNothingInAThousandLoads) {
  const auto peak_host_bytes = [] {
    rusage usage{};
    ::getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss * 1024;
  };
  // Other processes use the GPU too, but a leak shows in every round.
  int64_t least_on_host = std::numeric_limits<int64_t>::max();
  int64_t least_on_device = least_on_host;
  for (int round = 0; round < 4; ++round) {
    const int64_t host = peak_host_bytes();
    const auto free = static_cast<int64_t>(Device::current().free_bytes());
    for (int cycle = 0; cycle < 250; ++cycle) {
      ASSERT_EQ(Detector(model_, {.device = "cuda"}).detect(views_[0]).size(), 2);
      ASSERT_THROW(Detector(model_, {.device = "cuda", .head = "none such"}), Error);
    }
    least_on_host = std::min(least_on_host, peak_host_bytes() - host);
    least_on_device =
        std::min(least_on_device, free - static_cast<int64_t>(Device::current().free_bytes()));
  }
  EXPECT_LT(least_on_host, 1 << 20);
  EXPECT_LT(least_on_device, 1 << 20);
}

}  // namespace
}  // namespace besra::cuda
