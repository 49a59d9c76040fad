#include "formats/rf_detr/metadata.hpp"
#include "made_model.hpp"
#include "resolve/resolve.hpp"

namespace besra::test {
namespace {

/// Four queries with three logits each, of which the first query's pass 0.5 twice.
Model rf_detr_with(const std::string& members) {
  MadeModel made({64, 64});
  const std::string lit = made.add("ReduceMax", {made.image()}, {{"keepdims", int64_t{0}}});
  const std::string logits =
      made.add("Add", {made.add("Mul", {lit, made.weight(make_tensor(
                                                 {1, 4, 3}, sparse(12, 0, {{0, 22}, {2, 21}})))}),
                       made.scalar(kOff)});
  const std::string boxes = made.add(
      "Sigmoid", {made.add("Mul", {lit, made.weight(make_tensor({1, 4, 4}, Values(16, 0)))})});
  Model model = made.with_outputs({boxes, logits});
  model.metadata["rfdetr_inference"] = "{" + members + "}";
  EXPECT_TRUE(apply_rf_detr_metadata(model));
  return model;
}

const std::string kStatistics = R"("means": [0.2, 0.4, 1], "stds": [1, 0.4, 0.2], )";

TEST(RfDetrMetadata, GivesTheInputTheNamesAndEveryClassOfAQuery) {
  Model model = rf_detr_with(kStatistics + R"("num_select": 7, "num_classes": 2,
      "class_names": ["a", "b"], "class_id_to_name": {"2": "b", "1": "a"})");
  const Detections found = detect_at(model, 0, 0);
  ASSERT_EQ(found.size(), 2);
  EXPECT_EQ(found[1].class_id, 2);
  EXPECT_THAT(model.labels, testing::ElementsAre("0", "a", "b"));
  EXPECT_EQ(model.head.defaults.max_detections, 7);
  const Preprocess preprocess = model.preprocess.value_or(Preprocess{});
  EXPECT_EQ(preprocess.interpolation, Interpolation::kBilinear);
  EXPECT_THAT(preprocess.mean, testing::ElementsAre(51, 102, 255));
  EXPECT_THAT(preprocess.std, testing::ElementsAre(255, 102, 51));

  model = rf_detr_with(kStatistics + R"("num_select": 1, "num_classes": 2,
      "class_names": ["a", "b"], "resize_antialias": true)");
  EXPECT_EQ(detect_at(model, 0, 0).size(), 1);
  EXPECT_THAT(model.labels, testing::ElementsAre("a", "b", "2"));
  EXPECT_EQ(model.preprocess.value_or(Preprocess{}).interpolation, Interpolation::kAntialias);
}

TEST(RfDetrMetadata, WhatCannotBeFollowedIsRefusedUntilAHeadIsNamed) {
  const std::map<std::string, std::string> faults{
      {kStatistics, "not valid JSON"},
      {R"("num_select": 1)", "stds is missing"},
      {kStatistics + R"("num_select": 1, "schema_version": 2)", "schema_version"},
      {kStatistics + R"("num_select": 1, "task": "keypoints")", "task is 'keypoints'"},
      {kStatistics + R"("num_select": 1, "class_id_to_name": {"-1": "a"})", "the id '-1'"}};
  for (const auto& [members, message] : faults) {
    Model model = rf_detr_with(members);
    EXPECT_THAT([&] { resolve(model, {}); }, fails_with(message));
    EXPECT_NO_THROW(resolve(model, {.head = "rf-detr"}));
  }
}

}  // namespace
}  // namespace besra::test
