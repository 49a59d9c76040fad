// YOLO heads that are cut off at their last convolutions.

#include <numbers>

#include "made_model.hpp"

namespace besra::test {
namespace {

using Metadata = std::map<std::string, std::string>;

// Two cells to each side of the cell at stride 8 that holds (50, 42), whose centre is (52, 44).
constexpr Box kAroundCell{36, 28, 68, 60};

struct RawHead {
  int bins = 1;
  int classes = 1;
  Values extra;
  Metadata metadata;
  bool reversed = false;  ///< Each level's outputs come in the opposite order.
  std::vector<std::string> marks;
  std::string activation;  ///< Follows the class logits.
};

Model ultralytics_model(const RawHead& head) {
  MadeModel made({128, 128});
  for (const std::string& mark : head.marks) made.mark(mark);
  std::vector<std::string> outputs;
  for (const int stride : {8, 16, 32}) {
    std::vector level{
        made.map(stride, head.bins > 1 ? certain_distances(head.bins, {2, 2, 2, 2}) : Values(4, 2)),
        made.map(stride, sparse(head.classes, kOff, {{0, stride == 8 ? logit(0.9F) : kOff}}),
                 kOff)};
    if (!head.activation.empty()) level[1] = made.add(head.activation, {level[1]});
    if (!head.extra.empty()) level.push_back(made.map(stride, head.extra));
    if (head.reversed) std::ranges::reverse(level);
    outputs.insert(outputs.end(), level.begin(), level.end());
  }
  Model model = made.with_outputs(outputs);
  model.metadata = head.metadata;
  if (!head.metadata.empty()) {
    model.metadata["names"] = fmt::format("[{}]", fmt::join(Ints(head.classes), ", "));
  }
  return model;
}

Detections detect_head(const RawHead& head, const Options& options = {}) {
  Model model = ultralytics_model(head);
  return detect_at(model, 50, 42, options);
}

Metadata pose(const std::string& head, const std::string& shape) {
  return {{"task", "pose"}, {"head", head}, {"kpt_shape", shape}};
}

void name_last_layer(Model& model, const std::string& name) {
  std::ranges::find(model.network.layers, "Conv", &Layer::type)->name = name;
}

TEST(RawYolo, TheStatedHeadPlacesKeypoints) {
  const Values offsets{1.5F, -1, 0, 1.5F, -1, 0};
  for (const int bins : {1, 16}) {
    for (const bool reversed : {false, true}) {
      for (const auto& [head, x, y] : {std::tuple("Pose26", 64, 36), {"Pose", 72, 24}}) {
        const Detections found = detect_head({bins, 1, offsets, pose(head, "[2, 3]"), reversed});
        ASSERT_THAT(found, is_only(0, 0.9F, kAroundCell)) << head;
        ASSERT_EQ(found[0].keypoints.size(), 2);
        EXPECT_FLOAT_EQ(found[0].keypoints[1].x, x);
        EXPECT_FLOAT_EQ(found[0].keypoints[1].y, y);
      }
    }
  }
  EXPECT_EQ(detect_head({16, 2, offsets, pose("Pose", "[3, 2]")}).items.at(0).keypoints.size(), 3);
  EXPECT_THAT([&] { detect_head({16, 2, offsets}); }, fails_with("kpt_shape"));
}

TEST(RawYolo, TheStatedHeadTurnsBoxes) {
  for (const auto& [head, angle] :
       {std::pair("OBB26", 0.5F),
        {"OBB", (1 / (1 + std::exp(-0.5F)) - 0.25F) * std::numbers::pi_v<float>}}) {
    const Detections found =
        detect_head({.extra = {0.5F}, .metadata = {{"task", "obb"}, {"head", head}}});
    ASSERT_EQ(found.size(), 1);
    const RotatedBox box = found[0].rotated.value_or(RotatedBox{});
    EXPECT_THAT((Values{box.cx, box.cy, box.width, box.height, box.angle}),
                testing::Pointwise(testing::FloatNear(1e-3F), Values{52, 44, 32, 32, angle}));
  }
}

TEST(RawYolo, MetadataThatContradictsTheMapsIsRefused) {
  const Values points(9, 1);
  for (const Metadata& metadata :
       {pose("Pose", "[17, 3]"), pose("Pose", "nine"), pose("OBB", "[3, 3]"),
        Metadata{{"task", "obb"}}, Metadata{{"task", "segment"}}, Metadata{{"task", "detect"}}}) {
    EXPECT_THAT([&] { detect_head({16, 2, points, metadata}); }, fails_with("the metadata's"));
  }
  // Maps without keypoints prove that there are none.
  EXPECT_THAT(detect_head({16, 2, {}, pose("Pose", "[17, 3]")}), is_only(0, 0.9F, kAroundCell));
}

TEST(RawYolo, ASqueezeExciteBlockMakesNoRtmDet) {
  RawHead head{.classes = 4, .marks = {"HardSigmoid", "Silu"}};
  EXPECT_THAT([&] { detect_head(head); }, fails_with("--head"));
  head.metadata = {{"task", "detect"}};
  EXPECT_THAT(detect_head(head), is_only(0, 0.9F, kAroundCell));
  EXPECT_THAT([&] { detect_head(head, {.head = "rtmdet"}); }, fails_with("not those of"));
}

TEST(RawYolo, OneClassWithKeypointsIsNotGuessedToBeAYolox) {
  const RawHead head{.extra = Values(9, 1)};
  EXPECT_THAT([&] { detect_head(head); }, fails_with("--head yolox or --head yolo26"));
  EXPECT_THAT(detect_head(head, {.head = "yolo26"}), is_only(0, 0.9F, kAroundCell));
  Model model = ultralytics_model(head);
  name_last_layer(model, "/model.23/one2one_cv3.0/one2one_cv3.0.2/Conv");
  EXPECT_THAT(detect_at(model, 50, 42), is_only(0, 0.9F, kAroundCell));
  EXPECT_EQ(model.head.defaults.nms, NmsMode::kNone);
}

TEST(RawYolo, ActivatedMapsAreNoLogits) {
  EXPECT_THAT(detect_head({.bins = 16, .activation = "Sigmoid"}), is_only(0, 0.9F, kAroundCell));
  EXPECT_THAT([] { detect_head({.bins = 16, .activation = "HardSigmoid"}); },
              fails_with("cannot tell"));
}

/// The first anchor of the cell fires. Its class has a score of 0.5.
Model anchored_model(int classes, const std::string& last_weights = "") {
  MadeModel made({128, 128});
  std::vector<std::string> outputs;
  for (const int stride : {8, 16, 32}) {
    const Values lit =
        sparse(3 * (5 + classes), kOff,
               {{0, 0}, {1, 0}, {2, 0}, {3, 0}, {4, stride == 8 ? logit(0.9F) : kOff}, {5, 0}});
    outputs.push_back(made.scores(stride, lit));
  }
  // A 2x2 pool in the backbone, as YOLOv7 has.
  made.map(2, {0});
  Model model = made.with_outputs(outputs);
  if (!last_weights.empty()) model.network.weights[last_weights] = make_scalar(0.0F);
  return model;
}

TEST(RawYolo, TheHeadsNameChoosesTheStockAnchors) {
  for (const auto& [weights, width] : {std::pair("", 10.0F),
                                       {"model.24.m.0.weight", 10},
                                       {"model.77.m.0.weight", 10},
                                       {"model.105.m.0.weight", 12}}) {
    Model model = anchored_model(80, weights);
    const Box box = detect_at(model, 50, 42).items.at(0).box;
    EXPECT_NEAR(box.x2 - box.x1, width, 0.01) << weights;
  }
}

TEST(RawYolo, OnlyYolov7ScoresOneClassByItsObjectness) {
  for (const auto& [weights, score] : {std::pair("", 0.45F), {"model.105.m.0.weight", 0.9F}}) {
    Model model = anchored_model(1, weights);
    const Options options{.anchors = std::vector(9, std::array{32.0F, 32.0F})};
    EXPECT_THAT(detect_at(model, 50, 42, options), is_only(0, score, kAroundCell));
  }
}

}  // namespace
}  // namespace besra::test
