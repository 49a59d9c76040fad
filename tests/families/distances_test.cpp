// The families that measure a box's sides from a point, and differ in little but where that lies.

#include "made_model.hpp"

namespace besra::test {
namespace {

constexpr Size kSize{192, 160};  // Stride 64 does not divide the height.
constexpr std::array kSides{1, 2, 3, 1};
// Around the cell at stride 16 that holds (100, 70).
constexpr Box kFromCorner{80, 32, 144, 80};
constexpr Box kFromMiddle{88, 40, 152, 88};

Detections detect(Model& model, Size source = {}) { return detect_at(model, 100, 70, {}, source); }

Model raw_distributions(MadeModel made, int levels, int bins, bool joined) {
  std::vector<std::string> outputs;
  for (int level = 0; level < levels; ++level) {
    const std::string scores =
        made.scores(8 << level, {kOff, kOff, level == 1 ? logit(0.9F) : kOff});
    const std::string sides = made.map(8 << level, certain_distances(bins, kSides));
    if (joined) {
      outputs.push_back(made.rows(made.concat({scores, sides}, 1), 3 + 4 * bins));
    } else {
      outputs.insert(outputs.begin() + level, made.rows(scores, 3));
      outputs.push_back(made.rows(sides, 4 * bins));
    }
  }
  return made.with_outputs(joined ? std::vector{made.concat(outputs, 1)} : outputs);
}

MadeModel marked(const std::vector<std::string>& activations, const std::string& input = "image") {
  MadeModel made(kSize, input);
  for (const std::string& activation : activations) made.mark(activation);
  return made;
}

TEST(NanoDet, MeasuresFromTheMiddleAndPlusFromTheCorner) {
  for (const bool joined : {false, true}) {
    // A squeeze-excite block changes nothing.
    const auto made = [] { return marked({"HardSigmoid", "Silu"}, "data"); };
    Model model = raw_distributions(made(), 3, 11, joined);
    EXPECT_THAT(detect(model), is_only(2, 0.9F, kFromMiddle));
    EXPECT_EQ(model.head.family, "nanodet");

    model = raw_distributions(made(), 4, 8, joined);
    EXPECT_THAT(detect(model), is_only(2, 0.9F, kFromCorner));
    EXPECT_EQ(model.head.family, "nanodet-plus");
    EXPECT_EQ(model.preprocess->color, ColorOrder::kBgr);
    EXPECT_FLOAT_EQ(model.preprocess->mean[0], 103.53F);
  }
}

TEST(PicoDet, HasTheOutputsOfNanoDetPlusButNotItsPoints) {
  Model model = raw_distributions(marked({}), 4, 8, false);
  EXPECT_THAT(detect(model), is_only(2, 0.9F, kFromMiddle));
  EXPECT_EQ(model.head.family, "picodet");
  EXPECT_EQ(model.preprocess->color, ColorOrder::kRgb);
}

Model paddle_export(MadeModel made, bool with_nms) {
  const std::string factor = made.input({"scale_factor", DType::kF32, {1, 2}});
  const std::string divisor =
      made.add("Gather", {factor, made.ints({1, 0, 1, 0})}, {{"axis", int64_t{1}}});
  const std::string boxes = made.add("Div", {made.decoded_boxes(kSides, 17, 0.5F), divisor});
  const std::string scores = made.class_scores();
  if (with_nms) return made.with_outputs(made.suppress(boxes, scores, 0.55F));
  return made.with_outputs({made.add("Transpose", {scores}, {{"perm", Ints{0, 2, 1}}}), boxes});
}

TEST(PpYoloe, ScalesBoxesBackOnceWithItsNmsOrWithout) {
  for (const bool with_nms : {false, true}) {
    Model model = paddle_export(marked({"HardSigmoid"}), with_nms);
    EXPECT_THAT(detect(model, {384, 80}), is_only(2, 0.9F, {176, 20, 304, 44}));
    EXPECT_EQ(model.head.family, "pp-yoloe");
    EXPECT_FLOAT_EQ(model.head.defaults.iou, with_nms ? 0.55F : 0.7F);
    EXPECT_EQ(model.preprocess->interpolation, Interpolation::kBicubic);
  }
}

TEST(Paddle, AnotherArchitectureNeedsItsConfigFile) {
  Model model = paddle_export(marked({}), true);
  EXPECT_THAT([&] { detect(model); }, fails_with("infer_cfg.yml"));
  model = paddle_export(marked({}), true);
  model.preprocess = Preprocess{};
  EXPECT_THAT(detect(model), is_only(2, 0.9F, kFromMiddle));
}

TEST(DamoYolo, TakesPixelsAsTheyAre) {
  MadeModel made = marked({});
  Model model = made.with_outputs({made.class_scores(), made.decoded_boxes(kSides, 17, 0)});
  EXPECT_THAT(detect(model), is_only(2, 0.9F, kFromCorner));
  EXPECT_EQ(model.head.family, "damo-yolo");
  EXPECT_EQ(model.preprocess->std[0], 1);
}

TEST(DeepStreamYolo, RowsOfSixNeedNoFlagBesideTheirConfig) {
  MadeModel made = marked({});
  const std::string scores = made.class_scores();
  const std::string best = made.add("ArgMax", {scores}, {{"axis", int64_t{2}}});
  Model model =
      made.with_outputs({made.concat({made.decoded_boxes(kSides, 17, 0), made.top_k(scores, 1)[0],
                                      made.add("Cast", {best}, {{"to", int64_t{1}}})},
                                     2)});
  Model configured = model;
  configured.head.clustering.emplace();
  EXPECT_THAT(detect(configured), is_only(2, 0.9F, kFromCorner));
  EXPECT_EQ(configured.head.classes, 3);
  EXPECT_THAT([&] { detect(model); }, fails_with("cannot tell"));
}

TEST(RtmDet, ReadsRawDistancesInPixelsOrInStrides) {
  for (const bool in_pixels : {false, true}) {
    MadeModel made = marked({"HardSigmoid", "Silu"});
    std::vector<std::string> outputs(6);
    for (int level = 0; level < 3; ++level) {
      const int stride = 8 << level;
      outputs[level] = made.map(stride, {kOff, kOff, level == 1 ? logit(0.9F) : kOff}, kOff);
      std::string& sides = outputs[level + 3] = made.map(stride, {kSides.begin(), kSides.end()});
      if (in_pixels) sides = made.add("Mul", {sides, made.scalar(static_cast<float>(stride))});
    }
    Model model = made.with_outputs(outputs);
    if (!in_pixels) {
      // YOLO26 could have this backbone and these maps, so only the head's names tell.
      EXPECT_THAT([&] { detect(model); }, fails_with("--head"));
      std::ranges::find(model.network.layers, "Conv", &Layer::type)->name = "/head/rtm_reg.0/Conv";
    }
    EXPECT_THAT(detect(model), is_only(2, 0.9F, kFromCorner));
    EXPECT_EQ(model.head.family, "rtmdet");
  }
}

TEST(MmDeploy, ExportsDifferInTheirPreprocessing) {
  for (const bool rtmdet : {false, true}) {
    MadeModel made = rtmdet ? marked({"HardSigmoid", "Silu"}) : marked({});
    const std::vector<std::string> kept =
        made.suppress(made.decoded_boxes(kSides, 1, 0), made.class_scores(), 0.65F);
    made.output(made.concat({kept[0], made.add("Reshape", {kept[1], made.ints({-1, 1})})}, 1),
                {.name = "dets"});
    made.output(kept[2], {.name = "labels"});
    Model model = made.with_outputs({});
    EXPECT_THAT(detect(model), is_only(2, 0.9F, kFromCorner));
    EXPECT_EQ(model.head.family, rtmdet ? "rtmdet" : "mmdetection");
    EXPECT_EQ(model.preprocess->color, rtmdet ? ColorOrder::kBgr : ColorOrder::kRgb);
  }
}

}  // namespace
}  // namespace besra::test
