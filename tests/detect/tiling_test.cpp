#include "detect/tiling.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "besra/error.hpp"

namespace besra {
namespace {

constexpr Rect kArea{0, 0, 1000, 700};

/// What a faultless detector finds in each tile. The whole area shows it nothing.
std::vector<Detections> seen_in_tiles(const Tiling& tiling, const std::vector<Box>& objects) {
  std::vector<Detections> found(tiling.views().size(), {.width = 1000, .height = 700});
  for (std::size_t i = 1; i < found.size(); ++i) {
    const auto [left, top, width, height] = tiling.views()[i];
    for (const Box& box : objects) {
      const Box part{std::max<float>(box.x1, left), std::max<float>(box.y1, top),
                     std::min<float>(box.x2, left + width), std::min<float>(box.y2, top + height)};
      if (part.x2 - part.x1 < 2 || part.y2 - part.y1 < 2) continue;
      Mask mask{int(part.x1), int(part.y1), int(part.x2 - part.x1), int(part.y2 - part.y1)};
      mask.pixels.assign(mask.width * mask.height, 1);
      found[i].items.push_back({.score = 0.5F + 0.01F * (i * 7 % 10), .box = part, .mask = mask});
    }
  }
  return found;
}

TEST(Tiling, FindsEachObjectOnceAndWhole) {
  std::mt19937 random(2);
  const Tiling tiling(kArea, {200, 160}, 0.2F);
  for (int trial = 0; trial < 200; ++trial) {
    // From a speck to several tiles.
    const auto below = [&](unsigned most) { return static_cast<float>(random() % most); };
    std::vector<Box> objects;
    for (const float left : {0.0F, 500.0F}) {
      const float x = left + below(200);
      const float y = below(400);
      const unsigned most = trial % 2 == 0 ? 30 : 280;
      objects.push_back({x, y, x + 4 + below(most), y + 4 + below(most)});
    }
    Detections merged = tiling.merge(seen_in_tiles(tiling, objects), true, 0);
    ASSERT_EQ(merged.size(), 2) << "trial " << trial;
    std::ranges::sort(merged.items, {}, [](const Detection& d) { return d.box.x1; });
    for (int i = 0; i < 2; ++i) {
      const auto [x1, y1, x2, y2] = merged[i].box;
      EXPECT_EQ(std::tie(x1, y1, x2, y2),
                std::tie(objects[i].x1, objects[i].y1, objects[i].x2, objects[i].y2))
          << trial;
      EXPECT_EQ(std::ranges::count(merged[i].mask->pixels, 1), (x2 - x1) * (y2 - y1));
    }
  }
}

Detection turned(float x, float y, float length) {
  const float reach = (length + 10) * std::sqrt(0.125F);
  return {.score = 0.8F,
          .box = {x - reach, y - reach, x + reach, y + reach},
          .rotated = RotatedBox{x, y, length, 10, std::atan(1.0F)}};
}

TEST(Tiling, KeepsRotatedNeighboursApart) {
  const Tiling tiling({0, 0, 300, 200}, {200, 200}, 0.5F);
  const Detection ship = turned(145, 100, 80);
  const Detection moored_beside = turned(153, 92, 80);
  EXPECT_EQ(tiling.merge({{}, {{ship}}, {{moored_beside}}}, true, 0).size(), 2);
  EXPECT_EQ(tiling.merge({{}, {{ship}}, {{turned(146, 101, 78)}}}, true, 0).size(), 1);
}

TEST(Tiling, JoinsTheHalvesOfARotatedObject) {
  const Tiling tiling({0, 0, 360, 400}, {200, 400}, 0.2F);
  const float length = 100 * std::sqrt(2.0F);
  const Detections merged =
      tiling.merge({{}, {{turned(150, 150, length)}}, {{turned(210, 210, length)}}}, true, 0);
  ASSERT_EQ(merged.size(), 1);
  EXPECT_NEAR(merged[0].rotated->cx, 180, 0.01);
  EXPECT_NEAR(merged[0].rotated->width, 1.6F * length, 0.01);
  EXPECT_NEAR(merged[0].rotated->height, 10, 0.01);
}

TEST(Tiling, AFaintWholeBoxDoesNotReplaceASurePiece) {
  const Tiling tiling({0, 0, 360, 200}, {200, 200}, 0.2F);
  const Detection piece{.score = 0.8F, .box = {100, 50, 200, 150}};
  const auto best = [&](float score) {
    const Detection whole{.score = score, .box = {100, 50, 300, 150}};
    return tiling.merge({{{whole}}, {{piece}}, {}}, true, 0)[0].score;
  };
  EXPECT_EQ(best(0.15F), 0.8F);
  EXPECT_EQ(best(0.6F), 0.6F);
}

TEST(Tiling, AppliesTheLimitAndSaysSo) {
  const Tiling tiling(kArea, {200, 160}, 0.2F);
  const auto found = seen_in_tiles(tiling, {{10, 10, 20, 20}, {900, 600, 920, 620}});
  EXPECT_FALSE(tiling.merge(found, true, 2).truncated);
  EXPECT_TRUE(tiling.merge(found, true, 1).truncated);
  EXPECT_EQ(tiling.merge(found, true, 1).size(), 1);
}

TEST(Tiling, LeavesASmallImageWholeAndRefusesNonsense) {
  EXPECT_EQ(Tiling(kArea, {1024, 1024}, 0.2F).views().size(), 1);
  EXPECT_THROW(Tiling(kArea, {1, 1}, 0.2F), Error);
  EXPECT_THROW(Tiling(kArea, {0, 100}, 0.2F), Error);
  EXPECT_THROW(Tiling(kArea, {100, 100}, 1), Error);
}

}  // namespace
}  // namespace besra
