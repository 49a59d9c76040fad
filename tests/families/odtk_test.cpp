#include <numbers>

#include "besra/detector.hpp"
#include "besra/engine.hpp"
#include "formats/onnx/onnx.hpp"
#include "made_model.hpp"
#include "support/files.hpp"

namespace besra::test {
namespace {

/// With two classes. Class 1 of one anchor fires, on the level with this stride.
Model retinanet(Size size, int anchors, int stride, int anchor, const Values& deltas) {
  MadeModel made(size);
  const auto fields = static_cast<int>(deltas.size());
  Values boxes = sparse(anchors * fields, 0);
  std::ranges::copy(deltas, boxes.begin() + int64_t{anchor} * fields);
  std::vector<std::string> outputs(10);
  for (int level = 0; level < 5; ++level) {
    const float fired = 8 << level == stride ? logit(0.9F) : kOff;
    outputs[level] = made.scores(8 << level, sparse(2 * anchors, kOff, {{2 * anchor + 1, fired}}));
    outputs[level + 5] = made.map(8 << level, boxes);
  }
  return made.with_outputs(outputs);
}

TEST(Odtk, DecodesOffsetsFromItsGeneratedAnchors) {
  // The first anchor at stride 8 is (-12, -12, 20, 20), which counts as 33 wide.
  Model model = retinanet({256, 128}, 9, 8, 0, {0.5F, 0, std::log(2.0F), 0});
  EXPECT_THAT(detect_at(model, 80, 40), is_only(1, 0.9F, {68, 28, 134, 61}));
  EXPECT_EQ(model.head.family, "odtk");
  EXPECT_EQ(model.head.classes, 2);
  EXPECT_EQ(model.head.defaults.top_k, 1000);
  EXPECT_TRUE(model.head.defaults.top_k_per_level);
  EXPECT_EQ(model.preprocess->pad, model.preprocess->mean);

  // The second is (-7.31, -18.63, 15.31, 26.63).
  model = retinanet({256, 128}, 9, 8, 1, {0, 0, 0, 0});
  EXPECT_THAT(detect_at(model, 80, 40), is_only(1, 0.9F, {72.69F, 21.37F, 96.31F, 67.63F}));
}

TEST(Odtk, PlacesBoxesAlikeWhereTheStrideDoesNotDivideTheSize) {
  // 540 / 68 rows is 7 in whole numbers, and 540 / 9 is 60.
  for (const Size size : {Size{640, 480}, Size{960, 540}}) {
    Model model = retinanet(size, 9, 8, 0, {0, 0, 0, 0});
    EXPECT_THAT(detect_at(model, 600, 440), is_only(1, 0.9F, {588, 428, 621, 461}));
  }
  Model model = retinanet({960, 540}, 9, 64, 0, {0, 0, -2, -2});
  const float half = 257 * std::exp(-2.0F) / 2;
  EXPECT_THAT(detect_at(model, 900, 450),
              is_only(1, 0.9F, {928.5F - half, 480.5F - half, 928.5F + half, 480.5F + half}));
}

TEST(Odtk, TurnsRotatedBoxesByTheirSineAndCosine) {
  // Anchor 10 is the second of the second angle: (-8, -20, 15, 27).
  Model model = retinanet({256, 128}, 27, 8, 10, {0, 0, 0, 0, 3, 0});
  const Detections found = detect_at(model, 80, 40);
  EXPECT_EQ(model.head.family, "odtk-rotated");
  EXPECT_EQ(model.head.defaults.overlap, Overlap::kPolygon);
  ASSERT_THAT(found, is_only(1, 0.9F, {60, 32, 108, 56}));
  const RotatedBox box = found.items[0].rotated.value_or(RotatedBox{});
  EXPECT_NEAR(box.width, 24, 1e-3);
  EXPECT_NEAR(box.angle, std::numbers::pi / 2, 1e-4);
}

TEST(Odtk, TakesTheUsersAnchorsAndAsksForThemWhereItsOwnCannotFit) {
  const Model made = retinanet({256, 128}, 2, 16, 1, {0, 0, 0, 0});
  Model model = made;
  EXPECT_THAT([&] { detect_at(model, 80, 40); }, fails_with("give --anchors"));

  model = made;
  model.head.anchors.assign(10, {5, 5});
  model.head.anchors[3] = {40, 20};
  EXPECT_THAT(detect_at(model, 80, 40), is_only(1, 0.9F, {68, 30, 109, 51}));

  model = made;
  model.head.anchors.assign(9, {5, 5});
  EXPECT_THAT([&] { detect_at(model, 80, 40); }, fails_with("do not fit 9 anchors"));
}

TEST(Odtk, AnchorsAndPreprocessingAreTheSameFromOptionsAConfigFileAndAnEngine) {
  const TempFolder folder;
  const fs::path onnx =
      folder.write("net.onnx", write_onnx(retinanet({256, 128}, 2, 16, 1, {0, 0, 0, 0}).network));
  const fs::path config = folder.write(
      "net.yaml",
      "model: net.onnx\nanchors: 5,5,5,5,5,5,40,20,5,5,5,5,5,5,5,5,5,5,5,5\nmean: 0\nstd: 255\n");
  Options options;
  options.anchors.assign(10, {5, 5});
  options.anchors[3] = {40, 20};
  options.preprocess = {.mean = {{0, 0, 0}}, .std = {{255, 255, 255}}};
  Image picture(256, 128);
  picture.pixels()[std::size_t{3} * (40 * 256 + 80)] = 255;

  const Detector detector(onnx, options);
  const auto matches = is_only(1, 0.9F, {68, 30, 109, 51});
  EXPECT_THAT(detector.detect(picture), matches);
  EXPECT_THAT(Detector(config).detect(picture), matches);
  const std::vector<std::byte> engine = build_engine(onnx, options);
  EXPECT_THAT(Detector(ModelSource::from_memory(engine)).detect(picture), matches);

  const DetectorInfo info = detector.info();
  EXPECT_EQ(info.family, "odtk");
  EXPECT_EQ(info.input_size, (Size{256, 128}));
  EXPECT_EQ(info.stride, 128);
  EXPECT_EQ(info.max_batch, 1);  // The CPU takes one image at a time.
  EXPECT_EQ(info.max_detections, 100);
}

}  // namespace
}  // namespace besra::test
