#include "eval/scorer.hpp"

#include <numbers>
#include <random>

#include "support/tensors.hpp"

namespace besra {
namespace {

using testing::ElementsAre;

Object box_at(double x, double y, double side) {
  return {.box = {x, y, side, side}, .area = side * side};
}

Detection found_at(float x, float y, float side, float score) {
  return {.score = score, .box = {x, y, x + side, y + side}};
}

std::map<std::string, std::optional<double>> figures(Task task, std::vector<Detection> found,
                                                     const std::vector<Object>& objects) {
  CocoScorer scorer(task, 2, 100);
  scorer.add({std::move(found), 200, 200}, objects);
  std::map<std::string, std::optional<double>> by_name;
  for (const Figure& figure : scorer.finish().figures) by_name[figure.name] = figure.value;
  return by_name;
}

TEST(Scorer, InterpolatesPrecisionAtAHundredAndOneRecalls) {
  // A hit, a miss and a hit: precision is 1 up to a recall of 0.5, and 2/3 from there.
  auto got =
      figures(Task::kBoxes,
              {found_at(0, 0, 40, 0.9F), found_at(150, 150, 40, 0.8F), found_at(50, 50, 40, 0.7F)},
              {box_at(0, 0, 40), box_at(50, 50, 40)});
  EXPECT_EQ(got.size(), 12);
  EXPECT_NEAR(*got["map"], (51 + 50 * 2.0 / 3) / 101, 1e-12);
  EXPECT_EQ(got["mar_1"], 0.5);
  EXPECT_EQ(got["mar"], 1);
  EXPECT_EQ(got["map_medium"], got["map"]);
  EXPECT_EQ(got["map_small"], std::nullopt);
}

TEST(Scorer, CountsTheThresholdsThatAnOverlapPasses) {
  auto got = figures(Task::kBoxes, {found_at(0, 0, 82, 0.9F)}, {box_at(0, 0, 100)});  // IoU 0.67.
  EXPECT_NEAR(*got["map"], 0.4, 1e-12);
  EXPECT_EQ(got["map50"], 1);
  EXPECT_EQ(got["map75"], 0);
}

TEST(Scorer, ForgivesAnyNumberOfDetectionsInACrowdButOnlyOneOnADifficultObject) {
  Object ignored = box_at(100, 100, 40);
  ignored.ignored = true;
  const std::vector found = {found_at(100, 100, 40, 0.9F), found_at(100, 100, 40, 0.8F),
                             found_at(0, 0, 40, 0.5F)};
  EXPECT_EQ(figures(Task::kBoxes, found, {ignored, box_at(0, 0, 40)})["map"], 0.5);
  ignored.crowd = true;
  ignored.box = {90, 90, 100, 100};
  EXPECT_EQ(figures(Task::kBoxes, found, {ignored, box_at(0, 0, 40)})["map"], 1);
}

TEST(Scorer, TellsRotatedBoxesApartThatShareTheirBounds) {
  constexpr float kEighth = std::numbers::pi_v<float> / 4;
  Object object = box_at(0, 0, 100);
  object.polygons = {corners_of({50, 50, 100, 10, kEighth})};
  Detection detection = found_at(0, 0, 100, 0.9F);
  detection.rotated = {50, 50, 10, 100, -kEighth};
  EXPECT_EQ(figures(Task::kRotated, {detection}, {object})["map"], 1);
  detection.rotated->angle = kEighth;
  EXPECT_EQ(figures(Task::kRotated, {detection}, {object})["map"], 0);
}

TEST(Scorer, ComparesMasksByTheirPixels) {
  Object object = box_at(10, 10, 20);
  object.polygons = {{{10, 10}, {30, 10}, {30, 30}, {10, 30}}};
  Detection detection = found_at(10, 10, 20, 0.9F);
  detection.mask = {10, 10, 20, 13, std::vector<std::uint8_t>(260, 1)};
  detection.mask->pixels[0] = 0;  // IoU 259 / 400.
  EXPECT_NEAR(*figures(Task::kMasks, {detection}, {object})["map"], 0.3, 1e-12);
}

TEST(Scorer, ComparesOnlyTheKeypointsThatAreLabelled) {
  Object object = box_at(0, 0, 100);
  object.landmarks = {{{50, 50}, true}, {{0, 0}, false}};
  Detection detection = found_at(0, 0, 100, 0.9F);
  detection.keypoints = {{50, 150}, {199, 199}};  // exp(-100^2 / 10000 / 2) is 0.607.
  auto got = figures(Task::kKeypoints, {detection}, {object});
  EXPECT_EQ(got.size(), 10);
  EXPECT_NEAR(*got["map"], 0.3, 1e-12);
}

TEST(Scorer, AnObjectWithoutAMaskIsNeitherFoundNorMissed) {
  Object masked = box_at(10, 10, 20);
  masked.polygons = {{{10, 10}, {30, 10}, {30, 30}, {10, 30}}};
  std::vector found = {found_at(50, 50, 20, 0.9F), found_at(10, 10, 20, 0.8F)};
  found[0].mask = {50, 50, 20, 20, std::vector<std::uint8_t>(400, 1)};
  found[1].mask = {10, 10, 20, 20, std::vector<std::uint8_t>(400, 1)};
  EXPECT_EQ(figures(Task::kMasks, found, {masked, box_at(50, 50, 20)})["map"], 1);
}

TEST(Scorer, FindsMatchesThatLieOutsideTheLabelsBox) {
  Object object = box_at(0, 0, 10);
  object.polygons = {{{100, 100}, {120, 100}, {120, 120}, {100, 120}}};
  object.landmarks = {{{100, 100}, true}};
  Detection detection = found_at(180, 180, 5, 0.9F);
  detection.rotated = {110, 110, 20, 20, 0};
  detection.mask = {100, 100, 20, 20, std::vector<std::uint8_t>(400, 1)};
  detection.keypoints = {{123, 100}};  // exp(-23^2 / 400 / 2) is 0.516.
  for (const Task task : {Task::kRotated, Task::kMasks, Task::kKeypoints})
    EXPECT_EQ(figures(task, {detection}, {object})["map50"], 1) << name_of(task);
}

TEST(Scorer, KeepsOnlyThePairsThatCouldMatchInADenseImage) {
  constexpr int kSide = 150;
  std::vector<Object> objects;
  std::vector<Detection> found;
  for (int x = 0; x < 4 * kSide; x += 4) {
    for (int y = 0; y < 4 * kSide; y += 4) {
      Detection& detection = found.emplace_back(found_at(x, y, 4, 0.9F));
      detection.rotated = {x + 2.F, y + 2.F, 4, 4, 0};
      detection.mask = {x, y, 4, 4, std::vector<std::uint8_t>(16, 1)};
      objects.emplace_back(box_at(x, y, 4)).polygons = {corners_of(*detection.rotated)};
    }
  }
  std::vector<const Object*> labelled;
  std::vector<const Detection*> detections;
  for (std::size_t i = 0; i < found.size(); ++i) {
    labelled.push_back(&objects[i]);
    detections.push_back(&found[i]);
  }
  for (const Task task : {Task::kBoxes, Task::kRotated, Task::kMasks}) {
    int place = 0;
    for (const auto& similar : find_similar(task, detections, labelled, {4 * kSide, 4 * kSide})) {
      ASSERT_EQ(similar.size(), 1);
      ASSERT_EQ(similar[0].object, place++);
      ASSERT_EQ(similar[0].similarity, 1);
    }
  }
}

TEST(Region, SharesAndJoinsAsItsPixelsDo) {
  std::minstd_rand random(1);
  for (int round = 0; round < 50; ++round) {
    Mask a{0, 0, 7, 5};
    Mask b = a;
    int both = 0;
    int either = 0;
    for (int i = 0; i < 35; ++i) {
      a.pixels.push_back(random() % 2);
      b.pixels.push_back(random() % 5 > 0);
      both += a.pixels[i] & b.pixels[i];
      either += a.pixels[i] | b.pixels[i];
    }
    EXPECT_EQ(Region(a, {7, 5}).shared_area(Region(b, {7, 5})), both);
    EXPECT_EQ(Region(a, {7, 5}).joined(Region(b, {7, 5})).area(), either);
  }
}

TEST(Region, HasRunsColumnByColumn) {
  const Region region(Mask{1, 1, 2, 2, {1, 0, 1, 1}}, {4, 3});
  EXPECT_THAT(region.counts({4, 3}), ElementsAre(4, 2, 2, 1, 3));
  EXPECT_EQ(Region(region.counts({4, 3})).shared_area(region), 3);
}

TEST(Region, CountsSurviveTheirTextForm) {
  const std::vector<int64_t> counts = {0, 70000, 3, 1, 900, 16, 15, 32};
  EXPECT_EQ(parse_counts(format_counts(counts)), counts);
  EXPECT_THAT([] { parse_counts("o"); }, test::fails_with("cut short"));
  EXPECT_THAT([] { parse_counts("oooooooooooo"); }, test::fails_with("damaged"));
}

}  // namespace
}  // namespace besra
