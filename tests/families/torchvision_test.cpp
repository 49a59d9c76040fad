#include "made_model.hpp"

namespace besra::test {
namespace {

TEST(Torchvision, RunsTheNetworksOwnSelectionEvenWhereItKeepsNothing) {
  for (const float threshold : {0.05F, 0.95F}) {
    MadeModel made({192, 160});
    made.mark("Relu");
    const std::string scores = made.add("Reshape", {made.class_scores(), made.ints({-1})});
    const std::string boxes =
        made.add("Reshape", {made.decoded_boxes({1, 2, 3, 1}, 1, 0), made.ints({-1, 4})});
    const std::string passed = made.add("Greater", {scores, made.scalar(threshold)});
    const std::string kept = made.add("Squeeze", {made.add("NonZero", {passed}), made.ints({0})});
    made.output(made.add("Gather", {boxes, made.add("Div", {kept, made.ints({3})})}),
                {"a", DType::kF32, {-1, 4}});
    made.output(made.add("Mod", {kept, made.ints({3})}), {"b", DType::kI64, {-1}});
    made.output(made.add("Gather", {scores, kept}), {"c", DType::kF32, {-1}});
    Model model = made.with_outputs({});

    const Detections found = detect_at(model, 100, 70, {}, {384, 320});
    EXPECT_EQ(model.head.family, "torchvision");
    if (threshold < 0.9F) {
      EXPECT_THAT(found, is_only(2, 0.9F, {160, 64, 288, 160}));
    } else {
      EXPECT_TRUE(found.empty());
    }
  }
}

TEST(Classifier, GivesItsBestClassesWithOneSoftmaxWhereverThatIs) {
  for (const bool has_softmax : {false, true}) {
    MadeModel made({56, 56});
    const Values shares{1, 2, 10, 1, 3, 2, 1};
    Values logits;
    for (const float share : shares) logits.push_back(std::log(share));
    const std::string flat = made.add("Flatten", {made.map(56, logits)});
    Model model = made.with_outputs({has_softmax ? made.add("Softmax", {flat}) : flat});

    const Detections found = detect_at(model, 0, 0, {}, {300, 200});
    EXPECT_EQ(model.head.family, "classifier");
    EXPECT_EQ(model.preprocess->short_side, 64);
    ASSERT_EQ(found.size(), 5);
    EXPECT_THAT(Detections{{found[0]}}, is_only(2, 0.5F, {0, 0, 300, 200}));
    EXPECT_THAT(Detections{{found[1]}}, is_only(4, 0.15F, {0, 0, 300, 200}));
  }
}

}  // namespace
}  // namespace besra::test
