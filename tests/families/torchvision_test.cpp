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

/// The parts of an export that are read: one level's scores, offsets and anchors, an NMS, and the
/// scaling of each coordinate by 2 or 3.
Model one_stage(bool fcos) {
  MadeModel made({64, 32});
  made.mark("Relu");
  std::string scores = made.rows(made.scores(32, {kOff, logit(0.81F)}), 2);
  scores = made.add("Reshape", {fcos ? made.add("Sqrt", {scores}) : scores, made.ints({-1})});
  const Values lit = fcos ? Values{0.5F, 0.25F, 1, 0.5F} : Values{0.25F, 0, std::log(0.5F), 0};
  const std::string offsets =
      made.add("Reshape", {made.rows(made.map(32, lit), 4), made.ints({-1, 4})});
  const std::string anchors = made.weight(make_tensor<float>({2, 4}, {0, 2, 8, 6, 16, 2, 24, 6}));

  const std::string kept = made.add("NonZero", {made.add("Greater", {scores, made.scalar(0.05F)})});
  const std::string boxes =
      made.add("Add", {made.add("Gather", {offsets, kept}), made.add("Gather", {anchors, kept})});
  const std::string best = made.add("Gather", {scores, kept});
  const std::string chosen =
      made.add("NonMaxSuppression", {boxes, best, made.ints({100}), made.scalar(0.55F)});
  std::vector<std::string> columns;
  for (const float factor : {2.0F, 3.0F, 2.0F, 3.0F}) {
    columns.push_back(
        made.add("Unsqueeze", {made.add("Mul", {chosen, made.scalar(factor)}), made.ints({1})}));
  }
  const std::string scaled = made.concat(columns, 1);
  Model model = made.with_outputs({});
  model.network.outputs = {
      {scaled, DType::kF32, {-1, 4}}, {best, DType::kF32, {-1}}, {chosen, DType::kI64, {-1}}};
  return model;
}

TEST(Torchvision, DecodesWithTheAnchorsAndTheScalingThatTheNetworkHolds) {
  // In the input's pixels, the second anchor is 16 x 12 about (40, 12).
  Model retinanet = one_stage(false);
  EXPECT_THAT(detect_at(retinanet, 40, 0), is_only(1, 0.81F, {40, 6, 48, 18}));
  EXPECT_EQ(retinanet.head.classes, 2);
  EXPECT_FLOAT_EQ(retinanet.head.defaults.iou, 0.55F);

  Model fcos = one_stage(true);
  EXPECT_THAT(detect_at(fcos, 40, 0), is_only(1, 0.9F, {32, 9, 56, 18}));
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
