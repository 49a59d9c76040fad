#include <random>

#include "backends/cuda/driver/cards.hpp"
#include "backends/cuda/pipeline/batch.hpp"
#include "cuda/comparisons.hpp"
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

/// A sparse batch of two random images, with room for a third.
class SparseRun {
 public:
  explicit SparseRun(const DetectionGraph& source)
      : source_(source),
        batch_(gpu_, source, plan_detection(source, favouring_sparse(gpu_.plan_options(kRoom))),
               Tuning::kGuess, stream_) {
    for (int seed = 1; Image & image : images_) {
      image = Image(source.input_size.width, source.input_size.height);
      std::ranges::generate(image.pixels(), std::minstd_rand(seed++));
      placed_.push_back(place(source.preprocess, Frame{image}));
    }
  }

  std::vector<Detections> detect(const Selection& selection) {
    LoadedNetwork& network = batch_.network();
    std::vector<Detections> results(images_.size());
    do {
      // NaNs, which would reach a box or raise an alarm if they were read.
      for (const SparseLayer& layer : network.plan().sparse_layers) {
        const ValueId id = network.graph().nodes()[layer.node].output();
        stream_.fill(network.address(id), 0xff, network.address(id, kRoom) - network.address(id));
      }
      batch_.enqueue(staging_.upload(placed_, stream_), {}, selection, {},
                     network.alarms().to_host(), stream_);
      stream_.synchronize();
    } while (!batch_.read(results, {}, staging_.workers()));
    alarms = network.alarms().take();
    return results;
  }

  /// Those of the last run.
  std::vector<Tensor> outputs(int image) {
    std::vector<Tensor> result(batch_.network().graph().outputs().size());
    for (int i = 0; Tensor & output : result)
      output = batch_.network().download(i++, image, stream_);
    return result;
  }
  int64_t skipped_values(int image) {
    const Tensor boxes = outputs(image).front();
    return std::ranges::count_if(boxes.values<float>(), [](float x) { return std::isnan(x); });
  }
  const Decoding& decoding() {
    const NetworkPlan& plan = batch_.network().plan();
    return plan.decoding ? *plan.decoding : source_.decoding;
  }
  const Placement& placement() const { return placed_.front().placement; }

  std::vector<Tensor> reference_outputs(int image) const {
    const std::vector input{Tensor(DType::kF32, source_.graph.shape(source_.graph.inputs()[0]))};
    ThreadPool pool(1);
    preprocess_image(images_[image], source_.preprocess, placement(),
                     input[0].values<float>().data(), pool);
    return reference::run(source_.graph, input);
  }

  std::vector<int> alarms;

 private:
  static constexpr int kRoom = 3;

  const DetectionGraph& source_;
  const Stream stream_;
  Gpu gpu_{Device::current().shared_from_this()};
  Batch batch_;
  Staging staging_{std::make_shared<HostThreads>(Options{.threads = 1}), {}};
  std::array<Image, 2> images_;
  std::vector<PlacedImage> placed_;
};

/// A row of the finer level has three words of marks.
constexpr Size kHeadInput{140, 22};

class SparseHeads : public test::GpuTest, public testing::WithParamInterface<HeadSketch::Kind> {};

TEST_P(SparseHeads, GiveTheBoxesOfAFullRunAndSkipTheOthers) {
  const HeadSketch sketch(GetParam(), kHeadInput, 16);
  const Decoding& plain = sketch.source.decoding;
  SparseRun run(sketch.source);
  const std::array full{run.reference_outputs(0), run.reference_outputs(1)};
  std::vector<Candidate> ranked = find_candidates(plain, data_of(full[0]), {.score = 0});
  std::ranges::sort(ranked, ranks_before);

  for (const float score : {ranked[5].score, 1.0F, 0.0F, ranked[60].score}) {
    SCOPED_TRACE(score);
    const Selection selection{.score = score, .nms = NmsMode::kNone};
    const std::vector<Detections> results = run.detect(selection);
    EXPECT_EQ(run.alarms, std::vector<int>{});
    for (int image = 0; image < 2; ++image) {
      std::map<std::pair<int, int>, Candidate> found;
      for (const Candidate& each :
           find_candidates(run.decoding(), data_of(run.outputs(image)), selection)) {
        found[{each.level, each.index}] = each;
      }
      EXPECT_NEAR(results[image].size(), found.size(), 1);
      EXPECT_TRUE(score > 0 || run.skipped_values(image) == 0);
      EXPECT_TRUE(score < ranked[5].score || run.skipped_values(image) > 0);
      // These are further above the threshold than rounding moves a score.
      const std::vector<Candidate> sure =
          find_candidates(plain, data_of(full[image]), {.score = score + 2e-3F});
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

using SparseHeadsUnderTopK = test::GpuTest;

TEST_F(SparseHeadsUnderTopK, SkipTheBoxesThatCannotEnterIt) {
  const HeadSketch sketch(HeadSketch::kTowers, kHeadInput, 16);
  SparseRun run(sketch.source);
  run.detect({.score = 0});
  const std::array full{run.outputs(0), run.outputs(1)};
  for (const auto& [top_k, per_level] :
       {std::pair{20, false}, {20, true}, {1, true}, {90, false}}) {
    SCOPED_TRACE(top_k);
    const Selection selection{.score = 0,
                              .top_k = top_k,
                              .top_k_per_level = per_level,
                              .nms = NmsMode::kNone,
                              .multi_label = true};
    const std::vector<Detections> results = run.detect(selection);
    EXPECT_EQ(run.alarms, std::vector<int>{});
    for (int image = 0; image < 2; ++image) {
      test::expect_same(results[image],
                        decode(run.decoding(), data_of(full[image]), run.placement(), selection),
                        1e-4, 1e-6);
      EXPECT_GT(2 * run.skipped_values(image), full[image].front().size());
    }
  }
}

TEST_F(SparseHeadsUnderTopK, AskForAFullRunIfTooFewOfTheBestBoxesAreFinite) {
  HeadSketch sketch(HeadSketch::kTowers, kHeadInput, 16);
  for (Prior& prior : sketch.source.decoding.priors) prior.unit_x = 1e30F;
  SparseRun run(sketch.source);
  run.detect({.score = 0, .top_k = 20});
  EXPECT_EQ(run.alarms, (std::vector{0, 1}));
  run.detect({.score = 0});
  EXPECT_EQ(run.alarms, std::vector<int>{});
}

}  // namespace
}  // namespace besra::cuda
