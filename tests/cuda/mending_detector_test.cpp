// A detector that overflows on some pictures, through the public API.
#include <thread>

#include "backends/registry/registry.hpp"
#include "besra/besra.hpp"
#include "cuda/comparisons.hpp"
#include "cuda/device_tensor.hpp"
#include "cuda/warnings.hpp"
#include "image/codecs.hpp"
#include "support/cell_detector.hpp"
#include "support/gpu.hpp"
#include "support/tensors.hpp"

namespace besra::cuda {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr float kGain = 400;

/// As write_cell_detector(), but on its way red grows to minus 160,000, and a ReLU follows.
fs::path write_growing_detector(const test::TempFolder& folder) {
  const struct {
    std::int32_t header[5] = {0, 2, 5, 0, 0};
    float first_bias[16] = {};
    float first[16][3] = {{kGain}, {0, 1}};
    float second_bias[16] = {};
    float second[16][16] = {{-kGain}, {0, 1}};
    float third_bias[16] = {};
    float third[16][16] = {{-1 / kGain}, {0, 1}};
    float bias[7] = {0, 0, 0, 0, -4, -10, -10};
    float kernel[7][16] = {{}, {}, {}, {}, {8 / kGain, 8}, {30 / kGain}, {0, 30}};
  } weights;
  folder.write("growing.weights", {reinterpret_cast<const char*>(&weights), sizeof weights});
  return folder.write("growing.cfg",
                      "[net]\nwidth=96\nheight=64\nchannels=3\n"
                      "[maxpool]\nsize=32\nstride=32\npadding=0\n"
                      "[convolutional]\nfilters=16\nsize=1\nactivation=leaky\n"
                      "[convolutional]\nfilters=16\nsize=1\nactivation=linear\n"
                      "[convolutional]\nfilters=16\nsize=1\nactivation=relu\n"
                      "[convolutional]\nfilters=7\nsize=1\nactivation=linear\n"
                      "[yolo]\nanchors=32,32\nnum=1\nclasses=2\n");
}

Image picture(int channel) {
  Image image(96, 64);
  test::paint_cell(image, 1 + channel, channel, channel);
  return image;
}

class MendingADetector : public test::GpuTest {
 protected:
  void expect_right(std::span<const Detections> results, std::span<const ImageView> views) const {
    ASSERT_EQ(results.size(), views.size());
    for (std::size_t i = 0; i < views.size(); ++i) {
      EXPECT_EQ(results[i].size(), 1);
      test::expect_same(results[i], cpu_.detect(views[i]), 0.5F, 5e-3F);
    }
  }

  /// The counts, and the class of each image's first place.
  static std::vector<int> enqueue(const Detector& detector, std::vector<ImageView> views,
                                  const DetectOptions& options = {}) {
    const int64_t images = std::ssize(views);
    std::vector<Tensor> pixels;
    for (ImageView& view : views) {
      auto* data = const_cast<std::uint8_t*>(view.planes[0].data);
      pixels.push_back(test::to_device(Tensor::borrow(DType::kU8, {64, 96, 3}, data)));
      view.planes[0].data = pixels.back().values<std::uint8_t>().data();
      view.on_device = true;
    }
    const Tensor whole = test::to_device(Tensor(DType::kI32, {2 * images}));
    const Tensor reals = test::to_device(Tensor(DType::kF32, {5 * images}));
    int* counts = whole.values<int>().data();
    float* scores = reals.values<float>().data();
    const Stream stream;
    detector.enqueue(views, {1, counts, scores + images, scores, counts + images}, stream.handle(),
                     options);
    return to_vector<int>(test::to_host(whole, stream));
  }

  test::TempFolder folder_;
  const test::Warnings warnings_;
  const fs::path model_ = write_growing_detector(folder_);
  const Detector cpu_{model_, {.threads = 1}};
  const Image red_ = picture(0);
  const Image green_ = picture(1);
  const std::vector<ImageView> mixed_{green_, red_, green_};
};

TEST_F(MendingADetector, ServesEveryBatchSizeAndClone) {
  const Detector detector(model_, {.device = "cuda", .batch = {1, 1, 4}});
  const Detector earlier = detector.clone();
  EXPECT_EQ(earlier.detect(green_).size(), 1);
  EXPECT_THAT(warnings_.all(), testing::IsEmpty());
  const std::vector<ImageView> overlong{green_, green_, green_, green_, green_, red_, red_};
  expect_right(detector.detect(overlong), overlong);
  const Detector later = detector.clone();
  for (const Detector* each : {&detector, &earlier, &later}) {
    expect_right(each->detect(mixed_), mixed_);
    // One that had not been mended would give -1 by now.
    EXPECT_THAT(enqueue(*each, {green_}), ElementsAre(1, 1));
    EXPECT_THAT(enqueue(*each, {red_}), ElementsAre(1, 0));
  }

  const std::array larger{Frame{.image = red_, .preprocess = {.size = Size{192, 128}}}};
  test::expect_same(detector.detect(larger, {.nms = NmsMode::kNone}).at(0),
                    cpu_.detect(larger, {.nms = NmsMode::kNone}).at(0), 0.5F, 5e-3F);
  EXPECT_THAT(warnings_.all(), ElementsAre(HasSubstr("too large for FP16")));
}

TEST_F(MendingADetector, ServesEachPartOfALargeBatch) {
  const Detector detector(model_, {.device = "cuda", .batch = {1, 1, 1024}});
  std::vector<ImageView> views(1100, green_);
  for (const int place : {3, 600, 1099}) views[place] = red_;
  for (int call = 0; call < 2; ++call) expect_right(detector.detect(views), views);
  EXPECT_THAT(warnings_.all(), ElementsAre(HasSubstr("too large for FP16")));
}

TEST_F(MendingADetector, ServesClonesThatOverflowAtOnce) {
  const Detector detector(model_, {.device = "cuda"});
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&, own = detector.clone()] {
      for (int turn = 0; turn < 3; ++turn) expect_right(own.detect(mixed_), mixed_);
    });
  }
  threads.clear();
  EXPECT_THAT(warnings_.all(), ElementsAre(HasSubstr("too large for FP16")));
}

TEST_F(MendingADetector, ServesFiles) {
  const std::vector<std::uint8_t> file = encode_jpeg(red_);
  const std::array contents{std::as_bytes(std::span(file))};
  const Detections found = Detector(model_, {.device = "cuda"}).detect_encoded(contents).at(0);
  EXPECT_EQ(found.size(), 1);
  test::expect_same(found, cpu_.detect_encoded(contents).at(0), 0.5F, 0.02F);
}

TEST_F(MendingADetector, ServesAManager) {
  Manager manager;
  manager.load("growing", model_, {.device = "cuda"}, {.instances = 2});
  for (const ImageView& view : mixed_) {
    expect_right(std::array{manager.detect("growing", Frame{view})}, {&view, 1});
  }
}

TEST_F(MendingADetector, ServesASession) {
  const Session gpu(model_, {.device = "cuda"});
  for (const int64_t images : {2, 1}) {
    const Tensor input = test::random_tensor({images, 3, 64, 96}, 1, 0, 1);
    const Tensor expected = Session(model_).run({&input, 1})[0];
    EXPECT_LT(test::relative_error(gpu.run({&input, 1})[0], expected), 2e-3);
  }
  EXPECT_THAT(warnings_.all(), ElementsAre(HasSubstr("too large for FP16")));
}

TEST_F(MendingADetector, AnswersAFirstEnqueueRightly) {
  const Detector detector(model_, {.device = "cuda"});
  for (int i = 0; i < 3; ++i) EXPECT_THAT(enqueue(detector, mixed_), ElementsAre(1, 1, 1, 1, 0, 1));
}

TEST_F(MendingADetector, MendsOrMarksAnImageInTiles) {
  const DetectOptions tiles{.tile = Size{64, 64}};
  const Detector waits(model_, {.device = "cuda"});
  waits.detect(green_, tiles);
  test::expect_same(waits.detect(red_, tiles), cpu_.detect(red_, tiles), 0.5F, 5e-3F);

  const Detector detector(model_, {.device = "cuda"});
  EXPECT_THAT(enqueue(detector, {green_}, tiles), ElementsAre(1, 1));
  EXPECT_THAT(enqueue(detector, {red_}, tiles), ElementsAre(-1, -1));
  EXPECT_THAT(enqueue(detector, {red_}, tiles), ElementsAre(1, 0));
}

TEST_F(MendingADetector, MarksWhatALaterEnqueueGotWrongAndAnswersItsRepeatRightly) {
  const Detector detector(model_, {.device = "cuda"});
  EXPECT_THAT(enqueue(detector, {green_}), ElementsAre(1, 1));
  EXPECT_THAT(enqueue(detector, {green_, green_, green_}), testing::Each(1));
  EXPECT_THAT(enqueue(detector, mixed_), ElementsAre(1, -1, 1, 1, -1, 1));
  for (int i = 0; i < 3; ++i) EXPECT_THAT(enqueue(detector, {red_}), ElementsAre(1, 0));
  EXPECT_THAT(warnings_.all(),
              ElementsAre(HasSubstr("an earlier enqueue()"), HasSubstr("too large for FP16")));
}

/// One candidate, whose score is sound. Its box alone, which a sigmoid ends, has a branch that
/// grows.
DetectionGraph with_growing_boxes() {
  DetectionGraph source{.input_roles = {InputRole::kImageChannelsLast},
                        .preprocess = {.size = {1, 1}, .resize = ResizeMode::kStretch},
                        .input_size = {1, 1},
                        .decoding = {.classes = 1, .space = Decoding::Space::kSourceFractions}};
  Graph& graph = source.graph;
  const auto layer = [&](ValueId x, std::vector<float> weights, op::Unary activation = {}) {
    weights.resize(32, weights.back());
    const Tensor filters(DType::kF32, {32, graph.shape(x).back(), 1, 1});
    for (int i = 0; i < 32; ++i) filters.values<float>()[i * graph.shape(x).back()] = weights[i];
    return graph.add(
        op::Conv{.activation = activation},
        {x, graph.add_constant(filters), graph.add_constant(Tensor(DType::kF32, {32}))});
  };
  const ValueId image = graph.add_input("image", {DType::kF32, {1, 1, 1, 3}});
  const ValueId grown = layer(layer(image, {kGain}), {kGain});
  graph.set_outputs({layer(image, {0.75F}),
                     layer(grown, {-1e-5F, -1e-5F, 1e-5F, 1e-5F, 1}, {op::Unary::kSigmoid})});
  source.decoding.add(
      {.columns = 1, .classes = {.output = 0}, .class_channels = 1, .boxes = {.output = 1}});
  return source;
}

TEST_F(MendingADetector, NoticesBoxesAloneInEveryPassOfTheSelection) {
  Image image(100, 100);
  std::ranges::fill(image.pixels(), 255);
  const DetectionGraph source = with_growing_boxes();
  const std::vector placed(3, place(source.preprocess, Frame{image}));
  for (const Selection& selection : {Selection{}, Selection{.matrix = MatrixNms{}}}) {
    const auto backend = make_backend({.device = "cuda"});
    const auto pipeline = backend->compile(source);
    for (int call = 0; call < 2; ++call) {
      std::vector<Detections> results(placed.size());
      StageTimes times;
      pipeline->detect(placed, selection, results, times);
      for (const Detections& found : results) {
        ASSERT_EQ(found.size(), 1);
        EXPECT_NEAR(found[0].box.x1, 100 / (1 + std::exp(1.6)), 0.05);
        EXPECT_NEAR(found[0].box.y2, 100 / (1 + std::exp(-1.6)), 0.05);
      }
    }
  }
}

}  // namespace
}  // namespace besra::cuda
