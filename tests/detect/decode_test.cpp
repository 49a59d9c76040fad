#include <numbers>
#include <random>

#include "detect/stages.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

constexpr float kPi = std::numbers::pi_v<float>;

Outline turned(float x, float y, float width, float height, float angle) {
  return {x - width / 2, y - height / 2, x + width / 2, y + height / 2, angle};
}

TEST(PolygonIou, KnownCases) {
  const Outline bar = turned(500, 300, 100, 10, 0);
  EXPECT_NEAR(polygon_iou(bar, turned(500, 300, 100, 10, kPi / 2)), 100.0 / 1900, 1e-5);
  EXPECT_NEAR(polygon_iou(bar, turned(500, 310, 100, 10, 0)), 0, 1e-5);
  EXPECT_NEAR(polygon_iou(turned(0, 0, 2, 2, 0), turned(0, 0, 2, 2, kPi / 4)), std::sqrt(0.5),
              1e-5);
  for (const float angle : {0.0F, 0.3F, kPi / 4, 2.0F}) {
    const Outline box = turned(500, 300, 100, 10, angle);
    EXPECT_NEAR(polygon_iou(box, box), 1, 1e-5);
    EXPECT_NEAR(polygon_iou(box, turned(500, 300, 100, 10, angle + kPi)), 1, 1e-4);
  }
}

TEST(ProbabilisticIou, FollowsTheBhattacharyyaDistance) {
  // Both variances are 12, so the distance is 6^2 / (4 * 24).
  EXPECT_NEAR(probabilistic_iou(turned(0, 0, 12, 12, 0), turned(6, 0, 12, 12, 1)),
              1 - std::sqrt(1 - std::exp(-0.375)), 1e-4);
}

TEST(Suppress, KeepsCrossedBars) {
  const std::vector<Candidate> bars{{turned(50, 50, 100, 10, 0), 0.9F},
                                    {turned(50, 50, 100, 10, kPi / 2), 0.8F},
                                    {turned(50, 50, 100, 10, kPi), 0.7F}};
  EXPECT_THAT(suppress(bars, {}, {Overlap::kPolygon}).items,
              testing::ElementsAre(testing::Field(&Candidate::score, 0.9F),
                                   testing::Field(&Candidate::score, 0.8F)));
}

TEST(Suppress, AgreesWithComparingEveryPair) {
  std::mt19937 random(1);
  const auto between = [&](float low, float high) {
    return std::uniform_real_distribution(low, high)(random);
  };
  for (const Overlap measure : {Overlap::kIou, Overlap::kIouInclusive, Overlap::kDiou,
                                Overlap::kPolygon, Overlap::kProbabilistic}) {
    std::vector<Candidate> all;
    for (int i = 0; i < 700; ++i) {
      const float size = i % 50 == 0 ? 300 : 40;
      all.push_back({turned(between(0, 400), between(0, 300), between(2, size), between(2, size),
                            measure >= Overlap::kPolygon ? between(-3, 3) : 0),
                     between(0, 1), i % 2, 0, i});
    }
    std::ranges::sort(all, ranks_before);
    std::vector<Candidate> rivals;
    std::vector<int> expected;
    for (const Candidate& box : all) {
      const bool dropped = std::ranges::any_of(rivals, [&](const Candidate& rival) {
        return rival.class_id == box.class_id &&
               overlap_of({measure}, rival.outline, box.outline) > 0.2F;
      });
      if (!dropped) expected.push_back(box.index);
      if (!dropped || measure == Overlap::kProbabilistic) rivals.push_back(box);
    }
    std::vector<int> actual;
    for (const Candidate& box : suppress(all, {.iou = 0.2F}, {measure}).items) {
      actual.push_back(box.index);
    }
    EXPECT_EQ(actual, expected) << static_cast<int>(measure);
    EXPECT_LT(expected.size(), all.size());
  }
}

/// Rows of four corners and two class scores.
Detections decode_rows(const std::vector<float>& rows, const Selection& selection) {
  Decoding decoding{.classes = 2};
  decoding.add({.columns = static_cast<int>(rows.size() / 6),
                .classes = {.output = 0, .offset = 4, .cell_stride = 6},
                .class_channels = 2,
                .boxes = {.output = 0, .cell_stride = 6}});
  const Size size{1000, 1000};
  return decode(decoding, std::array{rows.data()}, {size, size, size}, selection);
}

TEST(Decode, HasNoHiddenCap) {
  std::vector<float> rows;
  for (int i = 0; i < 8000; ++i) {
    const auto x = static_cast<float>(i % 100 * 10);
    const float y = std::floor(static_cast<float>(i) / 100) * 10;
    rows.insert(rows.end(), {x, y, x + 8, y + 8, 0.5F + static_cast<float>(i) / 20000, 0});
  }
  const Detections all = decode_rows(rows, {.max_detections = 10000});
  EXPECT_EQ(all.size(), 8000);
  EXPECT_FALSE(all.truncated);
  const Detections best = decode_rows(rows, {.max_detections = 300});
  ASSERT_EQ(best.size(), 300);
  EXPECT_TRUE(best.truncated);
  EXPECT_EQ(best[299].score, all[299].score);
}

TEST(Decode, FollowsTheSelection) {
  const std::vector<float> rows{0, 0, 10, 10, 0.9F, 0.6F, 0, 0, 10, 11, 0.1F, 0.8F};
  EXPECT_EQ(decode_rows(rows, {}).size(), 2);
  EXPECT_EQ(decode_rows(rows, {.score = 0.8F}).size(), 1);
  EXPECT_EQ(decode_rows(rows, {.top_k = 1}).size(), 1);
  EXPECT_EQ(decode_rows(rows, {.nms = NmsMode::kAgnostic}).size(), 1);
  EXPECT_EQ(decode_rows(rows, {.nms = NmsMode::kNone, .multi_label = true}).size(), 3);
  EXPECT_EQ(decode_rows(rows, {.classes = {1}})[0].score, 0.8F);
  EXPECT_EQ(decode_rows(rows, {.per_class = {{0, {.score = 0.95F}}}})[0].class_id, 1);
}

TEST(Selection, AnIouThresholdOfTheCallIsForPlainIou) {
  EXPECT_EQ(overridden(Selection{.overlap = Overlap::kDiou}, {.score = 0.5F}).overlap,
            Overlap::kDiou);
  EXPECT_EQ(overridden(Selection{.overlap = Overlap::kDiou}, {.iou = 0.5F}).overlap, Overlap::kIou);
  EXPECT_EQ(overridden(Selection{.overlap = Overlap::kPolygon}, {.iou = 0.5F}).overlap,
            Overlap::kPolygon);
}

TEST(Decode, DropsWhatIsNotANumber) {
  const float nan = std::nanf("");
  EXPECT_TRUE(decode_rows({nan, 0, 9, 9, 0.9F, 0, 0, 0, 9, 9, nan, nan}, {}).empty());
}

TEST(Decode, UndoesThePaddingThatWasApplied) {
  std::vector<std::pair<Size, int>> cases{{{3775, 1571}, 1280}, {{998, 483}, 320}};
  for (int side = 301; side < 330; side += 3) cases.push_back({{side, 641}, 320});
  for (const auto& [source, side] : cases) {
    const Placement placement = place({.size = {side, side}}, source);
    // A box with a keypoint on its corner, and a mask that fills it, 40 pixels into the picture.
    const auto x = static_cast<float>(placement.left + 40);
    const auto y = static_cast<float>(placement.top + 40);
    const std::vector<float> row{x, y, x + 32, y + 32, 1};
    std::vector<float> map(static_cast<std::size_t>(side) * side, -1);
    for (int i = 0; i < 32; ++i) {
      std::fill_n(&map[(placement.top + 40 + i) * side + placement.left + 40], 32, 1.0F);
    }
    Decoding decoding{.classes = 1, .prototypes = {{.output = 1, .cell_stride = 1}, side, side}};
    decoding.add({.classes = {0, 4},
                  .boxes = {0},
                  .keypoints = {0},
                  .keypoint_coding = {.count = 1},
                  .mask_weights = {0, 4},
                  .mask_channels = 1});
    const Detections found =
        decode(decoding, std::array<const float*, 2>{row.data(), map.data()}, placement, {});
    ASSERT_EQ(found.size(), 1);
    const float pixel =
        static_cast<float>(std::max(source.width, source.height)) / static_cast<float>(side);
    EXPECT_NEAR(found[0].box.x1, 40 * pixel, 0.2 * pixel);
    EXPECT_NEAR(found[0].box.y1, 40 * pixel, 0.2 * pixel);
    EXPECT_EQ(found[0].keypoints[0].x, found[0].box.x1);
    EXPECT_EQ(found[0].keypoints[0].y, found[0].box.y1);
    const Mask mask = found[0].mask.value_or(Mask{});
    EXPECT_NEAR(mask.top + mask.height / 2.0, (found[0].box.y1 + found[0].box.y2) / 2, 1);
    EXPECT_NEAR(mask.left + mask.width / 2.0, (found[0].box.x1 + found[0].box.x2) / 2, 1);
  }
}

TEST(Decode, RefusesFieldsOutsideTheirOutput) {
  Decoding decoding{.classes = 1};
  decoding.add({.columns = 10, .classes = {.output = 0, .cell_stride = 1}});
  check_bounds(decoding, std::array<int64_t, 1>{10});
  EXPECT_THAT([&] { check_bounds(decoding, std::array<int64_t, 1>{9}); },
              test::fails_with("does not fit output 0"));
}

}  // namespace
}  // namespace besra
