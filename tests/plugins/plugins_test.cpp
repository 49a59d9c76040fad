#include "besra/besra.hpp"
#include "formats/onnx/onnx.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

using test::fails_with;
using testing::ElementsAre;
using testing::FloatNear;

/// A 256x32 network whose 32x32 cells fire where they hold red, ending in the example's YOLO layer.
ModelSource yolo_model(Attributes attributes = {{"anchors", std::vector{10.0F, 20.0F}},
                                                {"stride", 32.0F}},
                       int version = 1) {
  std::vector<float> kernel(6 * 3);
  kernel[4 * 3] = 20;
  const Attributes window{{"kernel_shape", std::vector<int64_t>{32, 32}},
                          {"strides", std::vector<int64_t>{32, 32}}};
  const Network network{
      .other_opsets = {{"example", version}},
      .inputs = {{"x", DType::kF32, {1, 3, 32, 256}}},
      .outputs = {{"y"}},
      .weights = {{"w", make_tensor({6, 3, 1, 1}, kernel)},
                  {"b", make_vector<float>({0, 0, 0, 0, -10, 10})}},
      .layers = {{"MaxPool", "", "pool", {"x"}, {"p"}, window},
                 {"Conv", "", "conv", {"p", "w", "b"}, {"c"}},
                 {"Yolo", "example", "yolo", {"c"}, {"y"}, std::move(attributes)}}};
  return ModelSource::from_memory(bytes_of(write_onnx(network)));
}

Image red_in_the_second_cell() {
  Image image(256, 32);
  image.pixels()[3 * 50] = 255;
  return image;
}

void expect_one_box(const Detector& detector, const std::array<float, 4>& corners) {
  const Detections found = detector.detect(red_in_the_second_cell());
  ASSERT_EQ(found.size(), 1);
  const auto [x1, y1, x2, y2] = found[0].box;
  EXPECT_THAT((std::array{x1, y1, x2, y2}), testing::Pointwise(FloatNear(1e-3F), corners));
}

TEST(Plugins, AnOperatorRunsOnEachBackEndAndInClones) {
  for (const char* backend : {"", "reference"}) {
    const Detector clone =
        Detector(yolo_model(), {.backend = backend, .head = "yolov5", .plugins = {YOLO_PLUGIN}})
            .clone();
    expect_one_box(clone, {43, 6, 53, 26});
  }
}

TEST(Plugins, AnOperatorRunsOnAGpu) {
  const Options options{.device = "cuda", .head = "yolov5", .plugins = {YOLO_PLUGIN}};
  const Compatibility gpu = check_compatibility(yolo_model(), options);
  if (!gpu.runs) GTEST_SKIP() << gpu.reason;
  expect_one_box(Detector(yolo_model(), options), {43, 6, 53, 26});
}

TEST(Plugins, LoadOnlyWhenNamed) {
  EXPECT_THAT([] { Session{yolo_model()}; }, fails_with("Yolo"));
  EXPECT_THAT([] { Session(yolo_model(), {.plugins = {"libm.so.6"}}); },
              fails_with("cannot load the plug-in"));
}

TEST(Plugins, TheirErrorsAndVersionsNameTheNode) {
  const Options options{.plugins = {YOLO_PLUGIN}};
  EXPECT_THAT([&] { Session(yolo_model({{"stride", 32.0F}}), options); },
              fails_with("node 'yolo': example::Yolo says: needs 'anchors'"));
  EXPECT_THAT([&] { Session(yolo_model({}, 0), options); },
              fails_with("needs version 0 of example::Yolo"));
}

TEST(Plugins, AnEngineKeepsTheirStateAndSaysThatItNeedsThem) {
  const Options options{.plugins = {YOLO_PLUGIN}};
  const auto engine = ModelSource::from_memory(
      build_engine(yolo_model(), {.head = "yolov5", .plugins = {YOLO_PLUGIN}}));
  expect_one_box(Detector(engine, options), {43, 6, 53, 26});
  const Compatibility without = check_compatibility(engine);
  EXPECT_FALSE(without.runs);
  EXPECT_THAT(without.reason, testing::HasSubstr("--plugin"));
  EXPECT_THAT(without.plugin_operators, ElementsAre("example::Yolo"));
}

TEST(Plugins, AHeadGivesBoxesAndScores) {
  const Options options{.head = "test::Half", .plugins = {YOLO_PLUGIN, TEST_PLUGIN}};
  // Its score is the first box's x, which is past any threshold.
  expect_one_box(Detector(yolo_model(), options), {0, 0, 128, 32});
  const auto engine = ModelSource::from_memory(build_engine(yolo_model(), options));
  expect_one_box(Detector(engine, {.plugins = options.plugins}), {0, 0, 128, 32});
  EXPECT_THAT([] { Detector(yolo_model(), {.head = "test::Half", .plugins = {YOLO_PLUGIN}}); },
              fails_with("no plug-in has the head"));
}

}  // namespace
}  // namespace besra
