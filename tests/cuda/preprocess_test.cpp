#include "backends/cuda/pipeline/batch.hpp"
#include "backends/cuda/pipeline/staging.hpp"
#include "besra/pinned.hpp"
#include "cuda/device_tensor.hpp"
#include "image/pixel_format.hpp"
#include "support/gpu.hpp"
#include "support/tensors.hpp"

namespace besra::cuda {
namespace {

/// Random planes with padded rows, in ordinary, pinned and device memory.
struct Picture {
  Picture(PixelFormat format, Size size, bool bottom_up)
      : host{.format = format,
             .width = size.width,
             .height = size.height,
             .color_space = static_cast<ColorSpace>(static_cast<int>(format) % 4)},
        locked(host),
        device(host) {
    device.on_device = true;
    for (int plane = 0; plane < plane_count(format); ++plane) {
      const PlaneExtent extent = plane_extent(host, plane);
      const std::ptrdiff_t pitch = extent.row_bytes + 5;
      const Tensor bytes = test::random_tensor({extent.rows, pitch}, plane, 0, 256).to(DType::kU8);
      const Tensor copy = pinned(DType::kU8, bytes.shape());
      std::ranges::copy(bytes_in(bytes), bytes_in(copy).begin());
      for (const auto& [view, own] :
           {std::pair(&host, bytes), {&locked, copy}, {&device, test::to_device(bytes)}}) {
        owners.push_back(own);
        view->planes[plane] = {
            own.values<std::uint8_t>().data() + (bottom_up ? (extent.rows - 1) * pitch : 0),
            bottom_up ? -pitch : pitch};
      }
    }
  }

  ImageView host;
  ImageView locked;
  ImageView device;
  std::vector<Tensor> owners;
};

/// A detector whose network hands its inputs back.
class Mirror {
 public:
  /// One level is more than a thousand times the tolerance.
  explicit Mirror(const Preprocess& preprocess, double tolerance = 1e-6) : tolerance_(tolerance) {
    const Size size = preprocess.size;
    Graph& graph = source_.graph;
    graph.set_outputs(
        {graph.add_input("scale", {DType::kF32, {1, 2}}),
         graph.add_input("image",
                         {DType::kF32, {1, size.height, size.width, preprocess.channels}})});
    source_.input_roles = {InputRole::kScaleHw, InputRole::kImageChannelsLast};
    source_.preprocess = preprocess;
    source_.input_size = size;
  }

  void expect_as_on_the_cpu(const std::vector<Picture>& pictures, std::optional<Rect> crop = {},
                            bool is_integrated = false) {
    std::vector<PlacedImage> views;
    for (const Picture& picture : pictures) {
      for (const ImageView& view : {picture.host, picture.locked, picture.device}) {
        views.push_back(place(source_.preprocess, Frame{view, crop}));
      }
    }
    const Stream stream;
    Gpu gpu{Device::current().shared_from_this()};
    Batch batch(gpu, source_, plan_detection(source_, gpu.plan_options(std::ssize(views))),
                Tuning::kGuess, stream);
    Staging staging(std::make_shared<HostThreads>(Options{.threads = 3}),
                    {.is_integrated = is_integrated});
    batch.enqueue(staging.upload(views, stream), {}, {}, {}, batch.network().alarms().to_host(),
                  stream);
    ThreadPool pool(1);
    for (int i = 0; i < std::ssize(views); ++i) {
      const auto& [image, preprocess, placement] = views[i / 3 * 3];
      EXPECT_EQ(batch.network().download(0, i, stream).values<float>()[0], placement.scale_y);
      const Tensor seen = batch.network().download(1, i, stream);
      const Tensor expected(DType::kF32, seen.shape());
      preprocess_image(image, preprocess, placement, expected.values<float>().data(), pool);
      EXPECT_TRUE(test::all_close(seen, expected, tolerance_, tolerance_)) << "image " << i;
    }
  }

 private:
  double tolerance_;
  DetectionGraph source_;
};

using Preprocessing = test::GpuTest;

TEST_F(Preprocessing, ReadsEveryPixelFormatFromTheHostAndTheDevice) {
  std::vector<Picture> pictures;
  for (int format = 0; format <= static_cast<int>(PixelFormat::kAyuv); ++format) {
    pictures.emplace_back(static_cast<PixelFormat>(format), Size{51 + format, 37}, format % 3 == 1);
  }
  Mirror({.size = {40, 36},
          .color = ColorOrder::kBgr,
          .pad = {1, 2, 3},
          .mean = {100, 110, 120},
          .std = {50, 60, 70}})
      .expect_as_on_the_cpu(pictures);
  Mirror({.size = {40, 36}, .resize = ResizeMode::kTopLeft, .channels = 1})
      .expect_as_on_the_cpu(pictures);
  Mirror({.size = {12, 8}}).expect_as_on_the_cpu(pictures, Rect{3, 5, 40, 29});
}

TEST_F(Preprocessing, ResizesToTheSameLevelsAsTheCpu) {
  std::vector<Picture> pictures;
  for (const Size size :
       {Size{1, 1}, {13, 7}, {45, 30}, {90, 60}, {101, 77}, {135, 90}, {640, 300}}) {
    pictures.emplace_back(PixelFormat::kRgb, size, false);
  }
  using enum Interpolation;
  for (const Interpolation interpolation :
       {kBilinear, kBicubic, kNearest, kAntialias, kAntialiasBicubic, kAlignCorners, kAsymmetric,
        kNearestExact}) {
    SCOPED_TRACE(static_cast<int>(interpolation));
    Mirror({.size = {45, 30}, .resize = ResizeMode::kStretch, .interpolation = interpolation})
        .expect_as_on_the_cpu(pictures);
  }
}

TEST_F(Preprocessing, NeedsOnlyTheLinesThatWereSent) {
  // Whole ratios give even sequences of rows, and the others irregular ones.
  std::vector<Picture> pictures;
  for (int format = 0; format <= static_cast<int>(PixelFormat::kAyuv); ++format) {
    for (const Size size : {Size{30, 60}, {60, 120}, {47, 131}, {33, 47}}) {
      pictures.emplace_back(static_cast<PixelFormat>(format), size, (format + size.width) % 5 == 1);
    }
  }
  using enum Interpolation;
  for (const Interpolation interpolation :
       {kBilinear, kBicubic, kNearest, kAntialias, kAsymmetric}) {
    SCOPED_TRACE(static_cast<int>(interpolation));
    Mirror stretch(
        {.size = {10, 20}, .resize = ResizeMode::kStretch, .interpolation = interpolation});
    stretch.expect_as_on_the_cpu(pictures);
    stretch.expect_as_on_the_cpu(pictures, Rect{1, 3, 29, 43},
                                 /*is_integrated=*/interpolation == kNearest);
    Mirror({.size = {7, 6},
            .short_side = interpolation == kAsymmetric ? 25 : 10,
            .center_crop = true,
            .interpolation = interpolation})
        .expect_as_on_the_cpu(pictures);
  }
}

TEST_F(Preprocessing, TakesImagesOfManyPiecesIntoInputsOfManyBlocks) {
  std::vector<Picture> pictures;
  pictures.emplace_back(PixelFormat::kBgr, Size{900, 531}, false);
  pictures.emplace_back(PixelFormat::kRgba, Size{333, 700}, true);
  pictures.emplace_back(PixelFormat::kI420, Size{801, 603}, false);
  Mirror({.size = {300, 301}}).expect_as_on_the_cpu(pictures);
}

TEST_F(Preprocessing, BlursAsTheCpuDoesOnAGpu) {
  std::vector<Picture> pictures;
  for (const Size size : {Size{1, 1}, {13, 7}, {61, 90}, {640, 300}}) {
    pictures.emplace_back(size.width == 640 ? PixelFormat::kNv12 : PixelFormat::kRgb, size, false);
  }
  for (const ResizeMode resize : {ResizeMode::kTopLeft, ResizeMode::kLetterbox}) {
    // The two add up hundreds of floats in different orders.
    Mirror({.size = {40, 40},
            .resize = resize,
            .interpolation = resize == ResizeMode::kTopLeft ? Interpolation::kGaussian
                                                            : Interpolation::kGaussianScipy,
            .color = ColorOrder::kBgr,
            .pad = {10, 120, 250}},
           1e-5)
        .expect_as_on_the_cpu(pictures);
  }
}

}  // namespace
}  // namespace besra::cuda
