#include "besra/engine.hpp"
#include "export/export.hpp"
#include "protobuf.hpp"
#include "support.hpp"
#include "support/crowd_detector.hpp"
#include "support/whole_export.hpp"

namespace besra::test {
namespace {

using Slots = std::map<std::string, std::string>;

std::string float_tensor(const Shape& shape) {
  std::string description = number(1, 5);
  for (const int64_t extent : shape) description += number(2, extent);
  return description;
}

std::string variable(const std::string& name, const Shape& shape, bool saved = false) {
  return field(3, field(1, name) +
                      field(2, number(1, 7) + field(3, field(1, float_tensor(shape)))) +
                      number(3, saved ? 1 : 0));
}

std::string integer(const std::string& name, int64_t value) {
  return field(4, field(1, name) + number(3, value));
}

std::string real(const std::string& name, float value) {
  return field(4, field(1, name) + '\x25' + raw(make_scalar(value)));
}

std::string op(const std::string& type, const Slots& inputs, const Slots& outputs,
               const std::string& attributes = "") {
  std::string content = field(3, type) + attributes;
  for (const auto& [slot, name] : inputs) content += field(1, field(1, slot) + field(2, name));
  for (const auto& [slot, name] : outputs) content += field(2, field(1, slot) + field(2, name));
  return field(4, content);
}

std::string saved(const Tensor& tensor) {
  const std::string description = float_tensor(tensor.shape());
  return std::string(16, '\0') + raw(make_scalar(static_cast<int>(description.size()))) +
         description + raw(tensor);
}

/// Its input scales the scores of each class, for three boxes of which the first two overlap.
std::string program(const std::string& type = "elementwise_mul") {
  return field(
      1, number(1, 0) + variable("scores", {1, 2, 3}, true) + variable("boxes", {1, 3, 4}, true) +
             variable("x", {-1, 2}) + variable("scaled", {-1, 2, 3}) + variable("y", {-1, 6}) +
             op("feed", {{"X", "feed"}}, {{"Out", "x"}}) +
             op(type, {{"X", "scores"}, {"Y", "x"}}, {{"Out", "scaled"}}, integer("axis", 0)) +
             op("multiclass_nms3", {{"BBoxes", "boxes"}, {"Scores", "scaled"}}, {{"Out", "y"}},
                integer("background_label", -1) + real("score_threshold", 0.3F) +
                    real("nms_threshold", 0.5F)) +
             op("fetch", {{"X", "y"}}, {{"Out", "fetch"}}));
}

/// By name, not in the program's order.
std::string parameters() {
  return saved(floats({1, 3, 4}, {0, 0, 10, 10, 1, 0, 11, 10, 20, 20, 30, 30})) +
         saved(floats({1, 2, 3}, {0.8F, 0.9F, 0.1F, 1, 0.2F, 0.2F}));
}

TEST(Paddle, BroadcastsFromAnAxisAndSuppressesByClass) {
  const TempFolder folder;
  const fs::path weights = folder.write("model.pdiparams", parameters());
  EXPECT_TRUE(
      all_close(run(folder.write("model.pdmodel", program()), {floats({1, 2}, {1, 0.5F})})[0],
                floats({2, 6}, {0, 0.9F, 1, 0, 11, 10, 1, 0.5F, 0, 0, 10, 10})));
  EXPECT_THAT([&] { Session{weights}; }, fails_with("Name its .pdmodel"));
}

TEST(Paddle, NoDetectionsAreNoRows) {
  EXPECT_EQ(run(in_memory(program(), parameters()), {floats({1, 2}, {0, 0})})[0].shape(),
            (Shape{0, 6}));
}

TEST(Paddle, ErrorsNameTheOperatorOrTheParameter) {
  EXPECT_THAT([] { Session(in_memory(program("kron"), parameters())); },
              fails_with("operator 'scaled' (kron)"));
  EXPECT_THAT([] { Session(in_memory(program(), saved(floats({1}, {0})))); },
              fails_with("parameter 'boxes'"));
}

/// A 32x32 detector. Class 0 has three boxes in a row, which overlap their neighbours by 2/3, and
/// the outer two each other by 3/7. Class 1 scores the first of them. The picture must be black.
class PaddleNms : public testing::Test {
 protected:
  /// `scaling` makes the boxes that enter NMS from those in the input and `scale_factor`.
  void write(const std::string& type, const std::string& attributes,
             const std::string& scaling = "elementwise_div") {
    const std::string variables =
        variable("a_boxes", {1, 3, 4}, true) + variable("b_scores", {1, 2, 3}, true) +
        variable("image", {-1, 3, 32, 32}) + variable("scale_factor", {-1, 2}) +
        variable("dark", {1}) + variable("scale", {1}) + variable("moved", {1, 3, 4}) +
        variable("boxes", {1, 3, 4}) + variable("scores", {1, 2, 3}) + variable("y", {-1, 6});
    const std::string all = integer("reduce_all", 1);
    folder_.write(
        "model.pdmodel",
        field(1,
              number(1, 0) + variables + op("feed", {{"X", "feed"}}, {{"Out", "image"}}) +
                  op("feed", {{"X", "feed"}}, {{"Out", "scale_factor"}}, integer("col", 1)) +
                  op("reduce_mean", {{"X", "image"}}, {{"Out", "dark"}}, all) +
                  op("reduce_mean", {{"X", "scale_factor"}}, {{"Out", "scale"}}, all) +
                  op("elementwise_add", {{"X", "a_boxes"}, {"Y", "dark"}}, {{"Out", "moved"}}) +
                  op("elementwise_add", {{"X", "b_scores"}, {"Y", "dark"}}, {{"Out", "scores"}}) +
                  op(scaling, {{"X", "moved"}, {"Y", "scale"}}, {{"Out", "boxes"}}) +
                  op(type, {{"BBoxes", "boxes"}, {"Scores", "scores"}}, {{"Out", "y"}},
                     integer("background_label", -1) + attributes) +
                  op("fetch", {{"X", "y"}}, {{"Out", "fetch"}})));
    folder_.write("model.pdiparams",
                  saved(floats({1, 3, 4}, {0, 0, 10, 10, 2, 0, 12, 10, 4, 0, 14, 10})) +
                      saved(floats({1, 2, 3}, {0.9F, 0.8F, 0.7F, 0.35F, 0, 0})));
    folder_.write("infer_cfg.yml",
                  "Preprocess:\n- {type: Resize, keep_ratio: false, target_size: [32, 32]}\n");
  }

  /// The bare network, a detector, its engine and its exports must all give these scores, for a
  /// picture twice the input's size.
  void expect_scores(const std::vector<float>& expected) const {
    const auto near = testing::Pointwise(testing::FloatNear(1e-5F), expected);
    const std::vector<float> rows = to_vector<float>(
        run(model_, {Tensor(DType::kF32, {1, 3, 32, 32}), floats({1, 2}, {0.5F, 0.5F})})[0]);
    std::vector<float> scores;
    for (std::size_t at = 1; at < rows.size(); at += 6) scores.push_back(rows[at]);
    EXPECT_THAT(scores, near);

    const DetectOptions low{.score = 0.1F, .multi_label = true};
    const Detections found = Detector(model_).detect(picture_, low);
    EXPECT_THAT(scores_of(found), near);
    EXPECT_EQ(found.items.at(0).box.x2, 20);
    const auto same = testing::Pointwise(testing::FloatNear(1e-3F), numbers_of(found));
    EXPECT_THAT(
        numbers_of(Detector(ModelSource::from_memory(build_engine(model_))).detect(picture_, low)),
        same);
    fs::path onnx;
    for (const ExportOptions& with :
         {ExportOptions{}, {.decoding = true}, {.nms = true, .preprocess = true}}) {
      onnx = folder_.write("out/m.onnx", export_onnx(open_model(model_, {.detect = low}), with));
      EXPECT_THAT(numbers_of(Detector(onnx).detect(picture_)), same);
    }
    EXPECT_THAT(numbers_of(run_whole(onnx, picture_)), same);
  }

  static std::vector<float> scores_of(const Detections& found) {
    std::vector<float> scores;
    for (const Detection& d : found) scores.push_back(d.score);
    return scores;
  }

  TempFolder folder_;
  const fs::path model_ = folder_ / "model.pdmodel";
  const Image picture_{64, 64};
};

// The third box is spared the second's decay, since that is overlapped as much itself.
TEST_F(PaddleNms, MatrixNmsLowersScoresLinearly) {
  write("matrix_nms", real("post_threshold", 0.1F));
  expect_scores({0.9F, 0.7F * 4 / 7, 0.35F, 0.8F / 3});
  const Detector detector(model_);
  EXPECT_EQ(detector.detect(picture_).size(), 3);
  EXPECT_THAT(scores_of(detector.detect(picture_, {.iou = 0.5F})),
              testing::ElementsAre(0.9F, 0.7F, 0.35F));
  EXPECT_EQ(detector.detect(picture_, {.nms = NmsMode::kNone}).items.at(1).score, 0.8F);
  EXPECT_EQ(detector.detect(picture_, {.nms = NmsMode::kAgnostic}).size(), 2);
}

TEST_F(PaddleNms, MatrixNmsLowersScoresByAGaussian) {
  write("matrix_nms", integer("use_gaussian", 1) + real("gaussian_sigma", 1.5F));
  expect_scores({0.9F, 0.7F * std::exp(-1.5F * 9 / 49), 0.8F * std::exp(-1.5F * 4 / 9), 0.35F});
}

TEST_F(PaddleNms, MatrixNmsKeepsItsLimits) {
  write("matrix_nms", integer("nms_top_k", 2));
  expect_scores({0.9F, 0.35F, 0.8F / 3});
  write("matrix_nms", integer("keep_top_k", 2));
  expect_scores({0.9F, 0.7F * 4 / 7});
  write("matrix_nms", real("score_threshold", 0.75F));
  expect_scores({0.9F, 0.8F / 3});
  write("matrix_nms", real("post_threshold", 0.37F));
  EXPECT_EQ(Detector(model_).detect(picture_).size(), 2);
}

// In the picture the boxes are 21 pixels wide, and 4 apart.
TEST_F(PaddleNms, UnnormalisedBoxesCountThePicturesLastPixelIn) {
  write("matrix_nms", integer("normalized", 0));
  expect_scores({0.9F, 0.7F * 16 / 29, 0.35F, 0.8F * 8 / 25});
  EXPECT_THAT([&] { export_onnx(open_model(model_, {}), {.nms = true}); },
              fails_with("give --with-preprocess"));
  // 17/25 is above the first threshold, and below the second. The input's pixels would make it
  // 9/13.
  write("multiclass_nms3", integer("normalized", 0) + real("nms_threshold", 0.675F));
  expect_scores({0.9F, 0.7F, 0.35F});
  write("multiclass_nms3", integer("normalized", 0) + real("nms_threshold", 0.685F));
  expect_scores({0.9F, 0.8F, 0.7F, 0.35F});
}

TEST_F(PaddleNms, TopKLimitsWhatEntersNms) {
  write("multiclass_nms3", integer("nms_top_k", 2) + real("nms_threshold", 0.5F));
  const Tensor rows = run(model_, {Tensor(DType::kF32, {1, 3, 32, 32}), floats({1, 2}, {1, 1})})[0];
  EXPECT_TRUE(all_close(rows, floats({2, 6}, {0, 0.9F, 0, 0, 10, 10, 1, 0.35F, 0, 0, 10, 10})));
}

// The boxes are not a multiple of those in the input, so the export needs the true scale_factor.
TEST_F(PaddleNms, AnExportGetsTheSideInputsOfThePicture) {
  write("matrix_nms", "", "elementwise_add");
  const Detections found = Detector(model_).detect(picture_);
  EXPECT_EQ(found.items.at(0).box.x2, 10.5F);
  const fs::path onnx = folder_.write(
      "out/m.onnx", export_onnx(open_model(model_, {}), {.nms = true, .preprocess = true}));
  const auto same = testing::Pointwise(testing::FloatNear(1e-3F), numbers_of(found));
  EXPECT_THAT(numbers_of(Detector(onnx).detect(picture_)), same);
  EXPECT_THAT(numbers_of(run_whole(onnx, picture_)), same);
  const Options padded{.preprocess = {.resize = ResizeMode::kTopLeft}};
  EXPECT_THAT([&] { export_onnx(open_model(model_, padded), {.decoding = true}); },
              fails_with("--resize stretch"));
}

TEST(Paddle, DamagedFilesAreErrors) {
  damage(program(), [](const std::string& bytes) { Session(in_memory(bytes, parameters())); });
  damage(parameters(), [](const std::string& bytes) { Session(in_memory(program(), bytes)); });
}

}  // namespace
}  // namespace besra::test
