// The GPU's decoding and NMS against the host's.
#include "cuda/decoders.hpp"

namespace besra::cuda {
namespace {

using test::Decoders;

TEST_F(Decoders, ApplyEverySelectionOnEachCall) {
  decoding().add(list(1500, 9));
  decoding().add(list(200, 9));
  EXPECT_TRUE(expect_as_on_the_host({.score = 1}).empty());
  EXPECT_GT(expect_as_on_the_host({.score = 0.99F}).size(), 50);
  expect_as_on_the_host({.score = 0.5F, .iou = 0.1F});
  expect_as_on_the_host({.score = 0.5F, .nms = NmsMode::kAgnostic});
  expect_as_on_the_host({.score = 0.9F, .nms = NmsMode::kNone, .classes = {2, 7}});
  EXPECT_TRUE(expect_as_on_the_host({.top_k = 1100}).truncated);
  EXPECT_TRUE(expect_as_on_the_host({.top_k = 150, .top_k_per_level = true}).truncated);
  EXPECT_EQ(expect_as_on_the_host({.max_detections = 33, .multi_label = true}).size(), 33);
  expect_as_on_the_host(
      {.score = 0.8F,
       .per_class = {{1, {.score = 0.95F}}, {2, {.iou = 0.01F}}, {3, {.top_k = 5}}}});
}

TEST_F(Decoders, DecayScoresByMatrixNms) {
  decoding().add(list(500, 3));
  decoding().add(list(90, 3));
  const std::size_t plain = expect_as_on_the_host({.score = 0.7F, .nms = NmsMode::kNone}).size();
  EXPECT_LT(expect_as_on_the_host({.score = 0.7F, .matrix = MatrixNms{}}).size(), plain);
  expect_as_on_the_host({.score = 0.7F});
  EXPECT_TRUE(expect_as_on_the_host({.score = 0.5F,
                                     .multi_label = true,
                                     .per_class = {{1, {.score = 0.9F}}, {2, {.top_k = 5}}},
                                     .matrix = MatrixNms{0.6F, 100, true}})
                  .truncated);
  expect_as_on_the_host({.top_k = 400,
                         .max_detections = 90,
                         .nms = NmsMode::kAgnostic,
                         .overlap = Overlap::kIouInclusive,
                         .matrix = MatrixNms{.top_k = 300}});
}

TEST_F(Decoders, CalibrateScoresAfterNms) {
  Level level = list(300, 3);
  level.keypoints = field(300, 4, 0, 600);
  level.keypoint_coding = {2, 2};
  decoding().add(level);
  decoding().calibration = {.transform = ScoreCalibration::Transform::kInverseLogistic,
                            .default_score = 0.1F,
                            .curves = {{{0.9F, 0.5F, 1, 0.8F}}, std::nullopt, {{1, -0.3F, 0.5F}}},
                            .least_raw_score = 0.3F,
                            .most_raw_detections = 200};
  EXPECT_GT(expect_as_on_the_host({.score = 0.4F}).size(), 50);
  EXPECT_TRUE(expect_as_on_the_host({.score = 0.05F, .max_detections = 20}).truncated);
  expect_as_on_the_host({.score = 0.05F, .max_detections = 250, .multi_label = true});
  expect_as_on_the_host({.score = 0.4F, .matrix = MatrixNms{}});
}

TEST_F(Decoders, CopyExtrasOfAnySize) {
  Level level = list(1100, 1);
  level.keypoints = field(1100, 2 * 350, 0, 600);
  level.keypoint_coding = {350, 2};
  decoding().add(level);
  EXPECT_GT(expect_as_on_the_host({.score = 0.01F, .nms = NmsMode::kNone}, 1).size(), 1024);
}

TEST_F(Decoders, HaveNoCapOnCandidatesOrDetections) {
  decoding().add(list(3000, 4));
  EXPECT_GT(expect_as_on_the_host({.score = 0.001F, .iou = 0.7F, .multi_label = true}, 1).size(),
            9000);
}

TEST_F(Decoders, MeasureEveryKindOfOverlap) {
  Level level = list(1200, 2);
  level.angles = field(1200, 1, -1.5F, 1.5F);
  decoding().add(level);
  using enum Overlap;
  for (const Overlap overlap : {kIouInclusive, kDiou, kPolygon, kProbabilistic}) {
    SCOPED_TRACE(static_cast<int>(overlap));
    EXPECT_LT(expect_as_on_the_host({.score = 0, .iou = 0.2F, .overlap = overlap}).size(), 1000);
  }
}

// In FP16 the areas of these boxes would overflow.
TEST_F(Decoders, KeepOneOfManyLargeDuplicates) {
  constexpr int kCount = 37;
  const Tensor scores(DType::kF32, {kCount, 80});
  const Tensor boxes(DType::kF32, {kCount, 4});
  for (int i = 0; i < kCount; ++i) {
    scores.values<float>()[80 * i + 79] = 0.9F;
    std::ranges::copy(std::array{100.F, 100.F + i % 2, 500.F, 500.F},
                      &boxes.values<float>()[4 * i]);
  }
  decoding().classes = 80;
  decoding().add({.columns = kCount,
                  .classes = field_of(scores),
                  .class_channels = 80,
                  .boxes = field_of(boxes)});
  EXPECT_EQ(expect_as_on_the_host({}, 8).size(), 1);
}

// Each box overlaps only its neighbours, so its fate hangs on those of all the better ones.
TEST_F(Decoders, KeepEveryOtherBoxOfALongChain) {
  constexpr int kCount = 1100;
  Level level = list(kCount, 1);
  const Tensor scores(DType::kF32, {kCount, 1});
  const Tensor boxes(DType::kF32, {kCount, 4});
  for (int i = 0; i < kCount; ++i) {
    scores.values<float>()[i] = 1 - i / 2000.F;
    std::ranges::copy(std::array{5 + i / 2.F, 50.F, 2.F, 20.F}, &boxes.values<float>()[4 * i]);
  }
  level.classes = field_of(scores);
  level.boxes = field_of(boxes);
  decoding().add(level);
  EXPECT_EQ(expect_as_on_the_host({}, 1).size(), kCount / 2);
}

TEST_F(Decoders, DropScoresThatAreNotNumbers) {
  Level level = list(2, 1);
  level.classes = field_of(make_tensor<float>({2, 1}, {0.9F, std::nanf("")}));
  decoding().add(level);
  EXPECT_EQ(expect_as_on_the_host({}).size(), 1);
}

TEST_F(Decoders, DropBoxesThatAreNotFiniteBeforeTopK) {
  Level level = list(3, 1);
  level.classes = field_of(make_tensor<float>({3, 1}, {0.9F, 0.8F, 0.7F}));
  level.boxes = field_of(make_tensor<float>({3, 4}, {NAN, 5, 5, 5, 20, 20, 5, 5, 40, 40, 5, 5}));
  decoding().add(level);
  for (int run = 0; run < 2; ++run) EXPECT_EQ(expect_as_on_the_host({.top_k = 2}).size(), 2);
}

TEST_F(Decoders, FindScoresInRowsAndInPlanesOfAnyWidth) {
  for (const int classes : {3, 8, 91, 300}) {
    for (const bool in_planes : {false, true}) {
      Level level = list(3 * 100, classes);
      level.columns = 100;
      level.background = classes / 2;
      for (auto [own, channels] : {std::pair(&level.classes, classes), {&level.boxes, 4}}) {
        own->anchor_stride = channels;
        own->cell_stride = 3 * channels;
      }
      if (in_planes) level.classes = {level.classes.output, 0, 100 * classes, 1, 100};
      decoding().add(level, std::array<Prior, 3>{});
    }
  }
  EXPECT_GT(expect_as_on_the_host({.score = 0.998F}).size(), 100);
  EXPECT_GT(expect_as_on_the_host({.score = 0.998F, .multi_label = true}).size(), 100);
  // Too many for a block to list one by one.
  EXPECT_EQ(expect_as_on_the_host(
                {.score = 0.55F, .top_k = 40, .nms = NmsMode::kNone, .multi_label = true}, 1)
                .size(),
            40);
}

TEST_F(Decoders, RankAClassifiersSoftmax) {
  decoding().classes = 3001;
  decoding().add({.classes = scores(1, 3001, -9, 9, Field::kSoftmax), .class_channels = 3001});
  const Selection five{.score = 0, .max_detections = 5, .nms = NmsMode::kNone, .multi_label = true};
  EXPECT_EQ(expect_as_on_the_host(five).size(), 5);
  EXPECT_EQ(expect_as_on_the_host({.score = 0}).size(), 1);
}

TEST_F(Decoders, ReadDistributionsKeypointsAndMasks) {
  set_space(Decoding::Space::kInputPixels);
  decoding().classes = 10;
  decoding().prototypes = {field(64, 3, -1, 1), 8, 8};
  decoding().add({.rows = 8,
                  .columns = 8,
                  .stride_x = 4,
                  .stride_y = 4,
                  .classes = scores(64, 10, -20, 1, Field::kSigmoid),
                  .class_channels = 10,
                  .boxes = field(64, 64, -3, 3),
                  .box_coding = {.form = BoxCoding::kDistances, .bins = 16},
                  .keypoints = field(64, 6, -1, 1, Field::kSigmoid),
                  .keypoint_coding = {2, 3, 2},
                  .mask_weights = field(64, 3, -1, 1),
                  .mask_channels = 3},
                 Prior{2, 2, 0.5F, 0.5F});
  EXPECT_GT(expect_as_on_the_host({}).size(), 10);
}

TEST_F(Decoders, ReadObjectnessAndSoftmaxScores) {
  Level level = list(300, 12);
  level.objectness = field(300, 1, -6, 2, Field::kSigmoid);
  decoding().add(level);
  level = list(200, 12);
  level.classes = field(200, 12, -5, 5, Field::kSoftmax);
  level.background = 0;
  decoding().add(level);
  EXPECT_GT(expect_as_on_the_host({.score = 0.6F}).size(), 20);
}

TEST_F(Decoders, ReadListsWithClassIdsAndACount) {
  Level level = list(100, 1);
  level.class_ids = field(100, 1, -2, 6);
  level.count = field_of(make_tensor<float>({1, 1}, {60}));
  decoding().classes = 5;
  decoding().add(level);
  EXPECT_GT(expect_as_on_the_host({}).size(), 10);
}

}  // namespace
}  // namespace besra::cuda
