#include "besra/tracker.hpp"

#include <gmock/gmock.h>

#include <random>
#include <set>

#include "besra/error.hpp"
#include "track/matching.hpp"

namespace besra {
namespace {

using Rows = std::vector<std::vector<track::Choice>>;
using testing::ElementsAre;

double best_by_trying_all(const Rows& rows, std::size_t row = 0, unsigned taken = 0) {
  if (row == rows.size()) return 0;
  double best = best_by_trying_all(rows, row + 1, taken);
  for (const auto [column, weight] : rows[row]) {
    if ((taken >> column & 1) != 0) continue;
    best = std::max(best, weight + best_by_trying_all(rows, row + 1, taken | 1 << column));
  }
  return best;
}

TEST(Matching, IsTheBestOfAll) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    const int columns = static_cast<int>(random() % 7);
    Rows rows(random() % 7);
    for (auto& row : rows) {
      for (int column = 0; column < columns; ++column) {
        if (random() % 3 > 0) row.push_back({column, static_cast<double>(1 + random() % 20) / 20});
      }
    }
    const std::vector<int> matched = track::best_matching(rows, columns);
    double total = 0;
    std::set<int> taken;
    for (std::size_t row = 0; row < rows.size(); ++row) {
      if (matched[row] < 0) continue;
      const auto choice = std::ranges::find(rows[row], matched[row], &track::Choice::column);
      ASSERT_NE(choice, rows[row].end());
      ASSERT_TRUE(taken.insert(matched[row]).second);
      total += choice->weight;
    }
    ASSERT_NEAR(total, best_by_trying_all(rows), 1e-9) << "trial " << trial;
  }
}

Detection at(float x, float score = 0.9F, int class_id = 0) {
  return {.class_id = class_id, .score = score, .box = {x, 100, x + 40, 200}};
}

/// 0 for a box without an id.
std::vector<std::int64_t> ids(Tracker& tracker, int frame, std::vector<Detection> items) {
  Detections found{std::move(items)};
  tracker.update(found, frame / 30.0);
  std::vector<std::int64_t> result;
  for (const Detection& d : found) result.push_back(d.track_id.value_or(0));
  return result;
}

TEST(Tracker, KeepsTwoThatCrossApart) {
  Tracker tracker;
  for (int frame = 0; frame < 60; ++frame) {
    const float left = 6.0F * frame;
    const float right = 357 - left;
    // The nearer hides the other for a moment.
    if (std::abs(left - right) < 20) {
      EXPECT_THAT(ids(tracker, frame, {at(left)}), ElementsAre(1));
    } else {
      EXPECT_THAT(ids(tracker, frame, {at(left), at(right)}), ElementsAre(1, 2)) << frame;
    }
  }
}

TEST(Tracker, AWeakBoxContinuesATrackButStartsNone) {
  Tracker tracker({.score = 0.5F, .lost_seconds = 0.1});
  EXPECT_THAT(ids(tracker, 0, {at(0), at(300, 0.3F)}), ElementsAre(1, 0));
  for (int frame = 1; frame < 30; ++frame)
    EXPECT_THAT(ids(tracker, frame, {at(frame, 0.2F), at(300, 0.3F)}), ElementsAre(1, 0));
  EXPECT_THAT(ids(tracker, 30, {at(30)}), ElementsAre(1));
}

TEST(Tracker, ForgetsOnlyAfterItsTime) {
  for (const auto& [gap, id] : {std::pair(25, 1), std::pair(35, 2)}) {
    Tracker tracker;
    ids(tracker, 0, {at(0)});
    for (int frame = 1; frame < gap; ++frame) ids(tracker, frame, {});
    EXPECT_THAT(ids(tracker, gap, {at(0)}), ElementsAre(id));
  }
}

TEST(Tracker, ForgetsOverAnOutageButNotBetweenRareFrames) {
  Tracker interrupted;
  for (const int frame : {0, 1}) ids(interrupted, frame, {at(0)});
  EXPECT_THAT(ids(interrupted, 3000, {at(0)}), ElementsAre(2));
  Tracker rare;
  for (const int frame : {0, 90, 180, 270}) EXPECT_THAT(ids(rare, frame, {at(0)}), ElementsAre(1));
}

TEST(Tracker, FollowsAnObjectThatFlickers) {
  Tracker tracker;
  for (int frame = 0; frame < 10; frame += 2) {
    ids(tracker, frame, {});
    EXPECT_THAT(ids(tracker, frame + 1, {at(0)}), ElementsAre(1));
  }
}

TEST(Tracker, GoesByTimeWhenFramesAreDropped) {
  Tracker tracker({.lost_seconds = 2});  // Longer than the last gap.
  for (const int frame : {0, 1, 2, 3, 4, 5, 6, 7, 8, 20, 21, 60})
    EXPECT_THAT(ids(tracker, frame, {at(5.0F * frame)}), ElementsAre(1)) << frame;
}

TEST(Tracker, PrefersItsClassButFollowsAChange) {
  Tracker tracker;
  ids(tracker, 0, {at(0, 0.9F, 0), at(4, 0.9F, 1)});
  EXPECT_THAT(ids(tracker, 1, {at(0, 0.9F, 1), at(4, 0.9F, 0)}), ElementsAre(2, 1));
  EXPECT_THAT(ids(tracker, 2, {at(0, 0.9F, 1), at(4, 0.9F, 7)}), ElementsAre(2, 1));
}

TEST(Tracker, RefusesNonsense) {
  EXPECT_THROW(Tracker({.score = 2}), Error);
  Detections none;
  EXPECT_THROW(Tracker().update(none, std::nan("")), Error);
}

}  // namespace
}  // namespace besra
