// Endings that look like a plain selection or a plain table of scores, and are not.
#include <numeric>

#include "made_model.hpp"

namespace besra::test {
namespace {

constexpr int kClasses = 80;
constexpr Box kLitBox{80, 32, 144, 80};

/// A detector whose lit cell has these classes' scores.
class Ending {
 public:
  explicit Ending(const std::map<int, float>& lit) : made({192, 160}) {
    boxes = made.decoded_boxes({1, 2, 3, 1}, 1, 0);
    std::map<int, float> logits;
    for (const auto& [id, score] : lit) logits[id] = logit(score);
    std::vector<std::string> levels;
    for (const int stride : {8, 16, 32}) {
      const Values own = sparse(kClasses, kOff, stride == 16 ? logits : std::map<int, float>{});
      levels.push_back(made.rows(made.scores(stride, own), kClasses));
    }
    scores = made.concat(levels, 1);
  }

  std::string integer(int64_t value) { return made.weight(make_scalar(value)); }

  /// Boxes, scores and classes after an NMS for each class, in order of class.
  std::vector<std::string> suppressed() { return made.suppress(boxes, scores, 0.5F); }

  std::vector<std::string> only(std::vector<std::string> lists, const std::string& flags) {
    for (std::string& list : lists)
      list = made.add("Compress", {list, flags}, {{"axis", int64_t{0}}});
    return lists;
  }

  Detections detect(const std::vector<std::string>& outputs) {
    Model model = made.with_outputs(outputs);
    return detect_at(model, 100, 70, {.head = "boxes"});
  }

  MadeModel made;
  std::string boxes;
  std::string scores;
};

TEST(Endings, AClassThatIsFilteredOrRenamedAfterTheNmsStaysSo) {
  for (int id = 2; id < kClasses; id += 11) {
    SCOPED_TRACE(id);
    Ending filtered({{id, 0.9F}, {0, 0.7F}});
    std::vector<std::string> lists = filtered.suppressed();
    const std::string is_it = filtered.made.add("Equal", {lists[2], filtered.integer(id)});
    EXPECT_THAT(filtered.detect(filtered.only(lists, filtered.made.add("Not", {is_it}))),
                is_only(0, 0.7F, kLitBox));

    Ending renamed({{id, 0.9F}});
    Ints names(kClasses);
    std::iota(names.begin(), names.end(), 0);
    names[id] = 1;
    lists = renamed.suppressed();
    lists[2] = renamed.made.add("Gather", {renamed.made.ints(names), lists[2]});
    EXPECT_THAT(renamed.detect(lists), is_only(1, 0.9F, kLitBox));
  }
}

TEST(Endings, AThresholdThatSparesAClassIsNotTheDefault) {
  Ending ending({{40, 0.6F}, {41, 0.7F}});
  MadeModel& made = ending.made;
  const std::vector<std::string> lists = ending.suppressed();
  const std::string passes = made.add("Or", {made.add("Greater", {lists[1], made.scalar(0.8F)}),
                                             made.add("Equal", {lists[2], ending.integer(40)})});
  EXPECT_THAT(ending.detect(ending.only(lists, passes)), is_only(40, 0.6F, kLitBox));
}

TEST(Endings, TheFirstRowsOfAnNmsAreNotItsBest) {
  Ending ending({{3, 0.6F}, {4, 0.7F}, {9, 0.9F}});
  std::vector<std::string> lists = ending.suppressed();
  for (std::string& list : lists)
    list = ending.made.add("Slice", {list, ending.made.ints({0}), ending.made.ints({2})});
  const Detections found = ending.detect(lists);
  ASSERT_EQ(found.size(), 2);
  EXPECT_EQ(found[0].class_id, 4);
}

TEST(Endings, TheBestScoreBesideAllScoresIsNoClass) {
  Ending ending({{16, 0.9F}});
  const std::string best = ending.made.add("ReduceMax", {ending.scores}, {{"axes", Ints{2}}});
  EXPECT_THAT(ending.detect({ending.made.concat({ending.boxes, best, ending.scores}, 2)}),
              is_only(16, 0.9F, kLitBox));
}

}  // namespace
}  // namespace besra::test
