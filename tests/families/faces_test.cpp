#include "made_model.hpp"

namespace besra::test {
namespace {

using testing::ElementsAre;

TEST(YuNet, ScoresByTheRootOfClassAndObjectness) {
  MadeModel made({128, 96});
  std::vector<std::string> outputs(12);
  for (int level = 0; level < 3; ++level) {
    const int stride = 8 << level;
    outputs[level] = made.rows(made.scores(stride, {level == 1 ? logit(0.9F) : kOff}), 1);
    outputs[level + 3] = made.rows(made.scores(stride, {logit(0.625F)}), 1);
    outputs[level + 6] = made.rows(made.map(stride, {0.5F, 0.25F, std::log(2.0F), 0}), 4);
    outputs[level + 9] = made.rows(made.map(stride, sparse(10, 0, {{8, 1}, {9, -1}})), 10);
  }
  Model model = made.with_outputs(outputs);
  const Detections found = detect_at(model, 70, 40);
  ASSERT_THAT(found, is_only(0, 0.75F, {56, 28, 88, 44}));
  ASSERT_EQ(found.items[0].keypoints.size(), 5);
  EXPECT_FLOAT_EQ(found.items[0].keypoints[4].x, 80);
  EXPECT_FLOAT_EQ(found.items[0].keypoints[4].y, 16);
  EXPECT_EQ(model.head.family, "yunet");
  EXPECT_EQ(model.preprocess->color, ColorOrder::kBgr);
  EXPECT_THAT(model.labels, ElementsAre("face"));
}

TEST(Scrfd, ReadsEachOfACellsTwoAnchors) {
  MadeModel made({128, 96});
  std::vector<std::string> outputs(9);
  for (int level = 0; level < 3; ++level) {
    const int stride = 8 << level;
    outputs[level] = made.rows(made.scores(stride, {kOff, level == 0 ? logit(0.8F) : kOff}), 1);
    outputs[level + 3] = made.rows(made.map(stride, {9, 9, 9, 9, 1, 2, 3, 4}), 4);
    outputs[level + 6] = made.rows(made.map(stride, sparse(20, 0, {{10, 2}})), 10);
  }
  Model model = made.with_outputs(outputs);
  const Detections found = detect_at(model, 70, 40);
  ASSERT_THAT(found, is_only(0, 0.8F, {56, 24, 88, 72}));
  EXPECT_FLOAT_EQ(found.items[0].keypoints.at(0).x, 80);
  EXPECT_EQ(model.head.family, "scrfd");
}

Model ultraface(const std::array<int, 4>& anchors, bool decoded) {
  MadeModel made({320, 240});
  std::vector<std::string> logits;
  std::vector<std::string> offsets;
  for (int level = 0; level < 4; ++level) {
    const int count = anchors.at(level);
    const Values lit = sparse(2 * count, 0, {{3, level == 1 ? logit(0.9F) : 0}});
    logits.push_back(made.rows(made.map(8 << level, lit), 2));
    offsets.push_back(made.rows(made.map(8 << level, sparse(4 * count, 0, {{4, 1}, {6, 1}})), 4));
  }
  std::string boxes = made.concat(offsets, 1);
  if (decoded) {  // About one anchor, in the middle.
    const Values signs{-0.1F, -0.1F, 0.1F, 0.1F};
    const std::string sizes = made.add(
        "Gather", {made.add("Exp", {boxes}), made.ints({2, 3, 2, 3})}, {{"axis", int64_t{2}}});
    boxes = made.add(
        "Add", {made.add("Mul", {sizes, made.weight(make_vector(signs))}), made.scalar(0.5F)});
  }
  return made.with_outputs({made.add("Softmax", {made.concat(logits, 1)}), boxes});
}

TEST(UltraFace, TellsOffsetsFromDecodedBoxesOfTheSameShape) {
  Model raw = ultraface({3, 2, 2, 3}, false);
  const float half = 24 * std::exp(0.2F);
  EXPECT_THAT(detect_at(raw, 100, 100), is_only(1, 0.9F, {108.8F - half, 80, 108.8F + half, 128}));
  EXPECT_EQ(raw.head.family, "ultraface");
  EXPECT_THAT(raw.labels, ElementsAre("background", "face"));

  Model decoded = ultraface({3, 2, 2, 3}, true);
  const float reach = 32 * std::exp(1.0F);
  EXPECT_THAT(detect_at(decoded, 100, 100), is_only(1, 0.9F, {160 - reach, 96, 160 + reach, 144}));
}

TEST(UltraFace, DoesNotGuessTheAnchorsOfAnotherSsd) {
  Model model = ultraface({4, 6, 6, 4}, false);
  EXPECT_THAT([&] { detect_at(model, 0, 0); }, fails_with("cannot tell what the outputs mean"));
}

}  // namespace
}  // namespace besra::test
