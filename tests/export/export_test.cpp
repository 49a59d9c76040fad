// An export's own outputs, and the export reopened, against its source.
#include "export/export.hpp"

#include "besra/detector.hpp"
#include "besra/session.hpp"
#include "formats/onnx/description.hpp"
#include "support/cell_detector.hpp"
#include "support/whole_export.hpp"

namespace besra {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

constexpr ExportOptions kWhole{.nms = true, .preprocess = true};

std::vector<float> numbers_of(const Detections& found) {
  std::vector<float> numbers;
  for (const Detection& d : found) {
    numbers.insert(numbers.end(), {static_cast<float>(d.class_id), 10 * d.score, d.box.x1, d.box.y1,
                                   d.box.x2, d.box.y2});
  }
  return numbers;
}

class Export : public testing::Test {
 protected:
  Export() {
    test::paint_cell(picture_, 0, 0, 0);
    test::paint_cell(picture_, 2, 1, 1, 240);
    test::paint_cell(picture_, 1, 1, 0, 225);
  }

  fs::path exported(const ExportOptions& with, Options options = {},
                    const DetectOptions& defaults = {}) const {
    options.detect = defaults;
    return folder_.write("out/m.onnx", export_onnx(open_model(source_, options), with));
  }

  Detections run_whole(const fs::path& file) const { return test::run_whole(file, picture_); }

  test::TempFolder folder_;
  const fs::path source_ = test::write_cell_detector(folder_);
  Image picture_{201, 150};
};

TEST_F(Export, ReopensWithTheSameDetectionsAndLabels) {
  const Detections expected = Detector(source_).detect(picture_);
  ASSERT_EQ(expected.size(), 3);
  for (const ExportOptions& with :
       {ExportOptions{}, {.decoding = true}, {.nms = true}, {.preprocess = true}, kWhole}) {
    const Detections found = Detector(exported(with)).detect(picture_);
    ASSERT_THAT(numbers_of(found), Pointwise(FloatNear(0.01F), numbers_of(expected)));
    EXPECT_EQ(found[1].label, "green");
  }
}

TEST_F(Export, FindsTheSameByItselfWithEachResize) {
  for (const ResizeMode resize :
       {ResizeMode::kStretch, ResizeMode::kLetterbox, ResizeMode::kTopLeft}) {
    const Options options{.preprocess = {.resize = resize}};
    const Detections expected = Detector(source_, options).detect(picture_);
    ASSERT_FALSE(expected.empty());
    EXPECT_THAT(numbers_of(run_whole(exported(kWhole, options))),
                Pointwise(FloatNear(0.02F), numbers_of(expected)));
  }
}

TEST_F(Export, BuildsTheThresholdsIn) {
  for (const DetectOptions& options : std::vector<DetectOptions>{
           {.score = 1.0F}, {.top_k = 2}, {.max_detections = 1}, {.classes = std::vector{1}}}) {
    const Detections expected = Detector(source_).detect(picture_, options);
    ASSERT_LT(expected.size(), 3);
    EXPECT_THAT(numbers_of(run_whole(exported(kWhole, {}, options))),
                Pointwise(FloatNear(0.02F), numbers_of(expected)));
  }
}

TEST_F(Export, KeepsItsSizeThoughItsInputTakesAny) {
  const Options larger{.preprocess = {.size = Size{192, 128}}};
  EXPECT_THAT([&] { Detector(exported(kWhole), larger); }, test::fails_with("fixed at 96x64"));
}

TEST_F(Export, NamesItsOutputs) {
  const auto names = [&](const ExportOptions& with) {
    const Session session(exported(with));
    std::vector<std::string> result;
    for (const TensorInfo& output : session.outputs()) result.push_back(output.name);
    return result;
  };
  EXPECT_THAT(names({.decoding = true}), ElementsAre("boxes", "scores"));
  EXPECT_THAT(names({.nms = true}), ElementsAre("count", "boxes", "scores", "class_ids"));
}

TEST(Description, IsRefusedWhenDamaged) {
  const auto adopt = [](const std::string& entry) {
    Model model{.metadata = {{"besra", entry}}};
    adopt_description(model);
  };
  EXPECT_THAT([&] { adopt(""); }, test::fails_with("entry 'besra': is empty"));
  EXPECT_THAT([&] { adopt("?"); }, test::fails_with("entry 'besra': is not base64"));
}

}  // namespace
}  // namespace besra
