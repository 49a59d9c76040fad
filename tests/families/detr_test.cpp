#include "made_model.hpp"

namespace besra::test {
namespace {

constexpr int64_t kQueries = 6;
constexpr Box kBox{24, 8, 40, 24};

/// Query 2 has the logits 0, 2, 1, 0 and kBox in a 64x64 input. The others are sure of the last
/// class under a softmax, and of none under a sigmoid. In the dark, query 2 is like them.
class Transformer : public MadeModel {
 public:
  Transformer() : MadeModel({64, 64}) {}

  /// Deformable attention, for this many queries.
  void sample(int64_t queries) {
    const std::string grid = weight(random_tensor({1, queries, 1, 2}, 1));
    depend_on(add("GridSample", {image(), grid}));
  }
  void embed_patches() {
    depend_on(add("Conv", {image(), weight(random_tensor({1, 3, 16, 16}, 1))},
                  {{"strides", Ints{16, 16}}}));
  }

  std::string logits() {
    Values values;
    for (int query = 0; query < kQueries; ++query) {
      const Values row = query == 2 ? Values{0, 2, 1, 0} : Values{kOff, kOff, kOff, -10};
      values.insert(values.end(), row.begin(), row.end());
    }
    const std::string brightest = add("ReduceMax", {image()}, {{"keepdims", int64_t{0}}});
    return linear(values, add("Mul", {add("Sub", {scalar(1), brightest}),
                                      weight(make_vector(Values{kOff, kOff, kOff, -5}))}));
  }
  std::string box_logits() {
    return linear(
        sparse(4 * kQueries, 0, {{9, logit(0.25F)}, {10, logit(0.25F)}, {11, logit(0.25F)}}),
        scalar(0));
  }
  std::string boxes() { return add("Sigmoid", {box_logits()}); }

  /// The best three pairs of query and class: their scores, indices and boxes.
  std::array<std::string, 3> best(const std::string& boxes) {
    const std::string pairs = add("Reshape", {add("Sigmoid", {logits()}), ints({1, -1})});
    const auto [scores, index] = top_k(pairs, 3);
    const std::string queries = add("Reshape", {add("Div", {index, ints({4})}), ints({1, 3, 1})});
    return {scores, add("Mod", {index, ints({4})}),
            add("GatherElements", {boxes, add("Tile", {queries, ints({1, 1, 4})})},
                {{"axis", int64_t{1}}})};
  }

 private:
  void depend_on(const std::string& value) {
    zero_ = add(
        "Add",
        {zero_, add("Mul", {add("ReduceMax", {value}, {{"keepdims", int64_t{0}}}), scalar(0)})});
  }
  std::string linear(const Values& values, const std::string& shift) {
    depend_on(image());
    const std::string state =
        add("Add", {add("Add", {zero_, shift}), weight(make_tensor({1, kQueries, 4}, values))});
    const Values identity = sparse(16, 0, {{0, 1}, {5, 1}, {10, 1}, {15, 1}});
    return add("MatMul", {state, weight(make_tensor({4, 4}, identity))});
  }

  std::string zero_ = scalar(0);
};

const float kSigmoid = 1 / (1 + std::exp(-2.0F));

TEST(Detr, ScoresByASoftmaxWhoseLastClassIsNothing) {
  Transformer made;
  made.embed_patches();  // As YOLOS does.
  made.sample(2);        // As a deformable convolution in the backbone does.
  Model model = made.with_outputs({made.logits(), made.boxes()});
  const float softmax = std::exp(2.0F) / (2 + std::exp(2.0F) + std::exp(1.0F));
  EXPECT_THAT(detect_at(model, 0, 0), is_only(1, softmax, kBox));
  EXPECT_EQ(model.head.family, "detr");
  EXPECT_EQ(model.head.classes, 3);
  EXPECT_THAT([&] { detect_at(model, 0, 0, {.head = "rt-detr"}); }, fails_with("but of a detr"));
}

TEST(Detr, TheSameOutputsAreSigmoidsAfterOtherLayers) {
  const auto check = [](Transformer& made, const std::vector<std::string>& outputs,
                        const std::string& family, bool normalizes) {
    Model model = made.with_outputs(outputs);
    Model misnamed = model;
    EXPECT_THAT([&] { detect_at(misnamed, 0, 0, {.head = "detr"}); }, fails_with("not those of"));
    const Detections found = detect_at(model, 0, 0);
    // The query's second class passes too, but Ultralytics keeps only the best.
    ASSERT_EQ(found.size(), outputs.size() == 1 ? 1 : 2) << family;
    EXPECT_THAT(Detections{{found[0]}}, is_only(1, kSigmoid, kBox)) << family;
    EXPECT_EQ(model.head.family, family);
    EXPECT_EQ(model.head.classes, 4);
    EXPECT_EQ(model.preprocess->mean[0] > 0, normalizes) << family;
  };
  Transformer real_time;
  real_time.sample(kQueries);
  check(real_time, {real_time.logits(), real_time.boxes()}, "rt-detr", false);

  Transformer roboflow;
  roboflow.sample(kQueries);
  roboflow.embed_patches();
  check(roboflow, {roboflow.boxes(), roboflow.logits()}, "rf-detr", true);

  Transformer deformable;
  deformable.sample(64);
  deformable.sample(kQueries);
  check(deformable, {deformable.logits(), deformable.boxes()}, "deformable-detr", true);

  Transformer conditional;
  const std::string points =
      conditional.weight(make_tensor({1, kQueries, 4}, sparse(24, 0, {{0, 1}})));
  const std::string moved = conditional.add("Add", {conditional.box_logits(), points});
  check(conditional, {conditional.logits(), conditional.add("Sigmoid", {moved})}, "deformable-detr",
        true);

  Transformer ultralytics;
  ultralytics.sample(kQueries);
  const std::string scores = ultralytics.add("Sigmoid", {ultralytics.logits()});
  check(ultralytics, {ultralytics.concat({ultralytics.boxes(), scores}, 2)}, "rt-detr", false);
}

TEST(RtDetr, GivesTheSourcesWidthAndHeightAndKeepsThePairsOfItsTopK) {
  Transformer made;
  const std::string size = made.input({"orig_target_sizes", DType::kI64, {1, 2}});
  const std::string sides = made.add("Cast", {made.concat({size, size}, 1)}, {{"to", int64_t{1}}});
  const Values to_corners{1, 0, 1, 0, 0, 1, 0, 1, -0.5F, 0, 0.5F, 0, 0, -0.5F, 0, 0.5F};
  const std::string corners =
      made.add("MatMul", {made.boxes(), made.weight(make_tensor({4, 4}, to_corners))});
  const auto [scores, labels, boxes] = made.best(made.add("Mul", {corners, sides}));
  Model model = made.with_outputs({labels, boxes, scores});
  const Detections found = detect_at(model, 0, 0, {}, {400, 200});
  ASSERT_EQ(found.size(), 2);
  EXPECT_THAT(Detections{{found[0]}}, is_only(1, kSigmoid, {150, 25, 250, 75}));
  EXPECT_EQ(found[1].class_id, 2);
  EXPECT_EQ(model.head.family, "rt-detr");
  EXPECT_EQ(model.head.defaults.max_detections, 3);
}

TEST(RtDetr, IsNotTakenForAYoloWhenUltralyticsAddsItsTopK) {
  Transformer made;
  made.sample(kQueries);
  const auto [scores, labels, boxes] = made.best(made.boxes());
  const auto column = [&](const std::string& values) {
    return made.add("Reshape",
                    {made.add("Cast", {values}, {{"to", int64_t{1}}}), made.ints({1, 3, 1})});
  };
  Model model = made.with_outputs({made.concat({boxes, column(scores), column(labels)}, 2)});
  EXPECT_THAT(Detections{{detect_at(model, 0, 0).items.at(0)}}, is_only(1, kSigmoid, kBox));
  EXPECT_EQ(model.head.family, "rt-detr");
}

}  // namespace
}  // namespace besra::test
