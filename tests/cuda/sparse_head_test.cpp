#include <random>

#include "backends/cuda/driver/cards.hpp"
#include "backends/cuda/pipeline/batch.hpp"
#include "cuda/samples.hpp"
#include "detect/candidate.hpp"
#include "reference/reference.hpp"
#include "support/gpu.hpp"
#include "support/tensors.hpp"

namespace besra::cuda {
namespace {

constexpr int kHeadAnchors = 2;
constexpr int kHeadClasses = 8;

/// A detector with two levels.
struct HeadSketch : test::Sketch {
  enum Kind {
    kTowers,  ///< Class scores and boxes come from towers of their own.
    kJoint,   ///< One layer gives the boxes, an objectness and the class scores.
  };

  HeadSketch(Kind kind, Size size, int64_t width) {
    const ValueId fine = conv(input({1, size.height, size.width, 3}), width, 3, 2);
    for (const ValueId map : {fine, conv(fine, width, 3, 2)}) {
      Level level{.rows = static_cast<int>(graph.shape(map)[1]),
                  .columns = static_cast<int>(graph.shape(map)[2]),
                  .class_channels = kHeadClasses};
      const auto field = [&](int offset, int each, Field::Squash squash = Field::kAsIs) {
        return Field{static_cast<int>(graph.outputs().size()) - 1,
                     offset,
                     each,
                     kHeadAnchors * each,
                     1,
                     squash};
      };
      if (kind == kTowers) {
        show(conv(conv(conv(map, width, 3), width, 3), int64_t{4} * kHeadAnchors, 3));
        level.boxes = field(0, 4);
        show(conv(conv(map, width, 3), int64_t{kHeadAnchors} * kHeadClasses, 3));
        level.classes = field(0, kHeadClasses, Field::kSigmoid);
      } else {
        constexpr int kValues = 5 + kHeadClasses;
        show(conv(map, int64_t{kHeadAnchors} * kValues));
        level.boxes = field(0, kValues);
        level.objectness = field(4, kValues, Field::kSigmoid);
        level.classes = field(5, kValues, Field::kSigmoid);
      }
      source.decoding.add(level, std::vector<Prior>(kHeadAnchors));
    }
    source.graph = graph;
    source.input_roles = {InputRole::kImageChannelsLast};
    source.preprocess = {.size = size, .mean = {128, 128, 128}, .std = {64, 64, 64}};
    source.input_size = size;
    source.decoding.classes = kHeadClasses;
  }

  DetectionGraph source;
};

/// With memory this slow, a sparse head always pays.
PlanOptions favouring_sparse(PlanOptions options) {
  options.device.gigabytes_per_second = 1;
  options.device.l2_bytes = 0;
  return options;
}

TEST(PlanningSparseHeads, TakesTheBoxTowersWhereThatPays) {
  const auto radii = [](const HeadSketch& sketch, const PlanOptions& options) {
    std::vector<int> result;
    for (const SparseLayer& layer : plan_detection(sketch.source, options).sparse_layers) {
      result.push_back(layer.place.radius);
    }
    return result;
  };
  const DeviceInfo card = card_named("h100");
  const HeadSketch narrow(HeadSketch::kTowers, {160, 160}, 64);
  EXPECT_EQ(radii(narrow, {.device = card}), std::vector<int>{});
  EXPECT_EQ(radii(narrow, {.device = card, .images = 32}), (std::vector{2, 2, 1, 1, 0, 0}));
  EXPECT_EQ(radii(narrow, {.allows_half = false, .device = card, .images = 32}),
            std::vector<int>{});
}

TEST(PlanningSparseHeads, GivesTheObjectnessALayerOfItsOwnOnlyWhereThatPays) {
  const HeadSketch sketch(HeadSketch::kJoint, {64, 64}, 32);
  const PlanOptions options{.device = card_named("h100")};
  EXPECT_EQ(plan_detection(sketch.source, options).graph.outputs().size(), 2);
  const NetworkPlan plan = plan_detection(sketch.source, favouring_sparse(options));
  EXPECT_EQ(plan.graph.outputs().size(), 4);
  EXPECT_EQ(plan.sparse_layers.size(), 2);
}

std::vector<const float*> data_of(const std::vector<Tensor>& outputs) {
  std::vector<const float*> data(outputs.size());
  std::ranges::transform(outputs, data.begin(),
                         [](const Tensor& output) { return output.values<float>().data(); });
  return data;
}

class SparseHeads : public test::GpuTest, public testing::WithParamInterface<HeadSketch::Kind> {};

TEST_P(SparseHeads, GiveTheBoxesOfAFullRunAndSkipTheOthers) {
  const Size size{140, 22};  // A row of the finer level has three words of marks.
  const HeadSketch sketch(GetParam(), size, 16);
  const DetectionGraph& source = sketch.source;
  std::vector<Image> images;
  std::vector<PlacedImage> placed;
  std::vector<std::vector<Tensor>> full;
  ThreadPool pool(1);
  images.reserve(2);
  for (const int seed : {1, 2}) {
    Image& image = images.emplace_back(size.width, size.height);
    std::ranges::generate(image.pixels(), std::minstd_rand(seed));
    placed.push_back(place(source.preprocess, Frame{image}));
    const std::vector input{Tensor(DType::kF32, {1, size.height, size.width, 3})};
    preprocess_image(image, source.preprocess, placed.back().placement,
                     input[0].values<float>().data(), pool);
    full.push_back(reference::run(source.graph, input));
  }
  std::vector<Candidate> ranked = find_candidates(source.decoding, data_of(full[0]), {.score = 0});
  std::ranges::sort(ranked, ranks_before);

  const Stream stream;
  Gpu gpu{Device::current().shared_from_this()};
  // It has room for a third image, which stays spare.
  Batch batch(gpu, source, plan_detection(source, favouring_sparse(gpu.plan_options(3))),
              Tuning::kGuess, stream);
  LoadedNetwork& network = batch.network();
  const NetworkPlan& plan = network.plan();
  ASSERT_FALSE(plan.sparse_layers.empty());
  Staging staging(std::make_shared<HostThreads>(Options{.threads = 1}), {});
  for (const float score : {ranked[5].score, 1.0F, 0.0F, ranked[60].score}) {
    SCOPED_TRACE(score);
    // NaNs, which would reach a box or raise an alarm if they were read.
    for (const SparseLayer& layer : plan.sparse_layers) {
      const ValueId id = plan.graph.nodes()[layer.node].output();
      stream.fill(network.address(id), 0xff, network.address(id, 3) - network.address(id));
    }
    const Selection selection{.score = score, .nms = NmsMode::kNone};
    batch.enqueue(staging.upload(placed, stream), {}, selection, {}, network.alarms().to_host(),
                  stream);
    stream.synchronize();
    EXPECT_TRUE(network.alarms().take().empty());
    std::vector<Detections> results(2);
    const bool is_read = batch.read(results, {}, staging.workers());
    for (int image = 0; image < 2; ++image) {
      std::vector<Tensor> outputs;
      for (int i = 0; i < std::ssize(plan.graph.outputs()); ++i)
        outputs.push_back(network.download(i, image, stream));
      const Decoding& decoding = plan.decoding ? *plan.decoding : source.decoding;
      std::map<std::pair<int, int>, Candidate> found;
      for (const Candidate& c : find_candidates(decoding, data_of(outputs), selection))
        found[{c.level, c.index}] = c;
      if (is_read) {
        EXPECT_NEAR(results[image].size(), found.size(), 1);
      }
      const auto skipped =
          std::ranges::count_if(outputs[0].values<float>(), [](float x) { return std::isnan(x); });
      EXPECT_TRUE(score > 0 || skipped == 0) << skipped;
      EXPECT_TRUE(score < ranked[5].score || skipped > 0);
      // These are further above the threshold than rounding moves a score.
      const std::vector<Candidate> sure =
          find_candidates(source.decoding, data_of(full[image]), {.score = score + 2e-3F});
      EXPECT_TRUE(score == 1 || image == 1 || !sure.empty());
      for (const Candidate& expected : sure) {
        ASSERT_TRUE(found.contains({expected.level, expected.index}));
        const Candidate& actual = found[{expected.level, expected.index}];
        ASSERT_NEAR(actual.score, expected.score, 2e-3);
        for (const auto corner : {&Outline::x1, &Outline::y1, &Outline::x2, &Outline::y2})
          ASSERT_NEAR(actual.outline.*corner, expected.outline.*corner, 1e-2);
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, SparseHeads, testing::Values(HeadSketch::kTowers, HeadSketch::kJoint));

}  // namespace
}  // namespace besra::cuda
