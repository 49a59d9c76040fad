// Graphs that do some of their own pre-processing.

#include <random>

#include "besra/besra.hpp"
#include "formats/onnx/onnx.hpp"
#include "input_edits.hpp"
#include "lower/lower.hpp"
#include "runtime/image_runner.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"
#include "tiny_yolo.hpp"

namespace besra::test {
namespace {

using Ints = std::vector<int64_t>;
using Triple = InputEdit::Triple;

constexpr Size kSize{96, 64};
constexpr Triple kNone{0, 0, 0};
constexpr Triple kOnes{1, 1, 1};
constexpr Triple kWhite{255, 255, 255};
constexpr Triple kMiddle{127.5F, 127.5F, 127.5F};
const Preprocess kFractions{.size = kSize};
const Preprocess kBytes{.size = kSize, .std = kOnes};

/// Squares in random colours, of another shape than the network's input.
Image squares(Size size = {120, 50}) {
  Image image(size.width, size.height);
  const Tensor colors = random_tensor({size.height, size.width, 3}, 3, 0, 255);
  for (int y = 0; y < size.height; ++y) {
    for (int x = 0; x < size.width * 3; ++x) {
      const float level = colors.values<float>()[y / 10 * size.width * 3 + x / 30 * 3 + x % 3];
      image.pixels()[y * size.width * 3 + x] = static_cast<std::uint8_t>(level);
    }
  }
  return image;
}

/// Puts a real first layer in front, which brings the family's range of pixels to about 1.
Model with_stem(Model model, float range = 1) {
  InputEdit edit(kFractions);
  Tensor kernel = random_tensor({3, 3, 3, 3}, 7, -0.05F / range, 0.05F / range);
  for (int c = 0; c < 3; ++c) kernel.values<float>()[c * 36 + 4] = 1 / range;
  edit.apply("Conv", {kernel}, {{"pads", Ints{1, 1, 1, 1}}});
  return std::move(edit).before(std::move(model));
}

Model yolov8() {
  TinyYolo yolo;
  return with_stem(yolo.finish({yolo.yolov8()}));
}

/// Maps as rows: for each of `columns`, those of all strides. The first `scored` get a sigmoid.
Model made_of_rows(const std::vector<int>& strides, const std::vector<int>& columns, int anchors,
                   int scored, float range) {
  TinyYolo yolo;
  std::vector<std::string> outputs;
  for (int kind = 0; kind < std::ssize(columns); ++kind) {
    for (const int stride : strides) {
      std::string map = yolo.branch(stride, anchors * columns[kind], kind < scored ? 0.0F : 1.0F);
      if (kind < scored) map = yolo.sigmoid(map);
      outputs.push_back(yolo.reshape(yolo.transpose(map, {0, 2, 3, 1}), {1, -1, columns[kind]}));
    }
  }
  return with_stem(yolo.finish(outputs), range);
}

Model detr() {
  TinyYolo yolo;
  const std::string cells = yolo.transpose(yolo.reshape(yolo.branch(16, 8), {1, 8, -1}));
  const auto linear = [&](int64_t count) {
    return yolo.add("MatMul", {cells, yolo.net.weight(random_tensor({8, count}, count))});
  };
  Model model = with_stem(yolo.finish({linear(6), yolo.sigmoid(linear(4))}), 2);
  model.head.family = "detr";
  return model;
}

Model classifier() {
  TinyYolo yolo;
  const std::string cells = yolo.reshape(yolo.branch(32, 2), {1, -1});
  const std::string logits =
      yolo.add("MatMul", {cells, yolo.net.weight(random_tensor({12, 7}, 1))});
  return with_stem(yolo.finish({logits}), 2);
}

std::map<std::string, Model> one_of_each_family() {
  TinyYolo anchored;
  TinyYolo x;
  TinyYolo pose;
  return {{"yolov5", with_stem(anchored.finish({anchored.yolov5()}))},
          {"yolov8", yolov8()},
          {"pose", with_stem(pose.finish({pose.concat({pose.yolov8(), pose.keypoints(2)}, 1)}))},
          {"yolox", with_stem(x.finish({x.yolox(false)}), 255)},
          {"yunet", made_of_rows({8, 16, 32}, {1, 1, 4, 10}, 1, 2, 255)},
          {"scrfd", made_of_rows({8, 16, 32}, {1, 4, 10}, 2, 1, 1)},
          {"nanodet", made_of_rows({8, 16, 32}, {3, 32}, 1, 1, 2)},
          {"detr", detr()},
          {"classifier", classifier()}};
}

ImageRunner runner_of(Model model, Options options = {}) {
  OpenedModel opened{.model = std::move(model), .name = "edited"};
  options.threads = 1;
  opened.config.options = std::move(options);
  return ImageRunner(std::move(opened));
}

constexpr float kScore = 0.2F;
const DetectOptions kAll{.score = kScore, .top_k = 0, .max_detections = 0, .nms = NmsMode::kNone};

Detections found_by(ImageRunner&& runner, const Image& image = squares()) {
  return runner.detect(std::array<ImageView, 1>{image}, kAll).front();
}

testing::AssertionResult same_boxes(const Detections& actual, const Detections& expected) {
  if (expected.items.empty()) return testing::AssertionFailure() << "there is nothing to compare";
  for (const auto& [these, those] : {std::pair(&actual, &expected), {&expected, &actual}}) {
    for (const Detection& a : these->items) {
      const auto is_near = [&](const Detection& b) {
        const auto apart = [](const Keypoint& p, const Keypoint& q) {
          return std::abs(p.x - q.x) + std::abs(p.y - q.y) < 0.1F;
        };
        return a.class_id == b.class_id && std::abs(a.score - b.score) < 2e-3F &&
               std::abs(a.box.x1 - b.box.x1) + std::abs(a.box.y1 - b.box.y1) +
                       std::abs(a.box.x2 - b.box.x2) + std::abs(a.box.y2 - b.box.y2) <
                   0.2F &&
               std::ranges::equal(a.keypoints, b.keypoints, apart);
      };
      if (a.score > kScore + 2e-3F && std::ranges::none_of(those->items, is_near))
        return testing::AssertionFailure() << "a box that scores " << a.score << " has no partner";
    }
  }
  return testing::AssertionSuccess();
}

/// The graph's own first output for a picture of its input's size.
Tensor own_output(const Model& model, const Preprocess& fed) {
  const TensorInfo& input = model.network.inputs[0];
  const Image image = squares(fed.size);
  const int64_t pixels = int64_t{fed.size.width} * fed.size.height;
  Tensor values(DType::kF32, input.shape);
  for (int64_t i = 0; i < 3 * pixels; ++i) {
    const int64_t c = i % 3;
    const float level = image.pixels()[fed.color == ColorOrder::kRgb ? i : i + 2 - 2 * c];
    values.values<float>()[input.shape[3] == 3 ? i : c * pixels + i / 3] =
        (level - fed.mean[c]) / fed.std[c];
  }
  return interpret(model.network, std::array{values.to(input.dtype)}).front();
}

TEST(InputPath, AnyOrdinaryOperationsInFrontGiveTheSameResultsOrARefusal) {
  std::mt19937 random(5);
  int tried = 0;
  int refused = 0;
  for (const auto& [name, stock] : one_of_each_family()) {
    ImageRunner runner = runner_of(stock);
    const Preprocess trained = *runner.model().preprocess;
    const Detections expected = found_by(std::move(runner));
    const Tensor stock_output = own_output(stock, trained);
    for (int trial = 0; trial < 10; ++trial, ++tried) {
      SCOPED_TRACE(fmt::format("{}, trial {}", name, trial));
      const unsigned range = random() % 4;
      const bool resizes = trial % 3 == 2;
      const Preprocess fed{
          .size = resizes ? Size{48 + 16 * static_cast<int>(random() % 8), 80} : kSize,
          .color = static_cast<ColorOrder>(random() % 2),
          .mean = range == 3 ? kMiddle : kNone,
          .std = std::array{kOnes, kOnes, kWhite, kMiddle}[range]};
      InputEdit edit(fed, range == 0 ? DType::kU8 : DType::kF32, random() % 2 == 0);
      const auto number = [&](int most) { return static_cast<float>(1 + random() % most); };
      for (unsigned steps = random() % 5; steps > 0; --steps) {
        const unsigned kind = random() % 4;
        if (kind == 0) edit.swap_colors(random());
        if (kind == 1) {
          const Triple mean{number(200), number(200), number(200)};
          const Triple spread{number(99), number(99), number(99)};
          edit.normalize(mean, spread, random());
        }
        if (kind == 2) edit.change_nothing(random());
        if (kind == 3 && resizes) edit.resize({128, 32}, random());
      }
      if (resizes) edit.resize(kSize, random());
      if (edit.held().color != trained.color) edit.swap_colors(random());
      edit.normalize(trained.mean, trained.std, random());
      const Model edited = std::move(edit).before(stock);
      // So the stock model's boxes are those of the graph's own outputs, on the right input.
      if (!resizes) {
        ASSERT_TRUE(all_close(own_output(edited, fed), stock_output, 0.02, 2e-3));
      }
      try {
        EXPECT_TRUE(same_boxes(found_by(runner_of(edited)), expected));
      } catch (const Error& error) {
        EXPECT_EQ(error.code(), ErrorCode::kUnsupported) << error.what();
        ++refused;
      }
    }
  }
  RecordProperty("refused", refused);
  EXPECT_LE(refused, tried / 10);
}

TEST(InputPath, WhatIsNotUnderstoodIsRefusedUntilTheInputIsGiven) {
  const std::vector<std::function<void(InputEdit&)>> edits{
      [](InputEdit& edit) { edit.apply("Sqrt"); },
      [](InputEdit& edit) { edit.apply("Neg"); },
      [](InputEdit& edit) { edit.apply("Round"); },
      [](InputEdit& edit) { edit.apply("Sub", {random_tensor({3, 64, 96}, 1)}); },
      [](InputEdit& edit) { edit.apply("Conv", {random_tensor({3, 3, 1, 1}, 1)}); },
      [](InputEdit& edit) { edit.apply("MeanVarianceNormalization"); },
      [](InputEdit& edit) {
        edit.apply("Gather", {make_vector(Ints{1, 2, 0})}, {{"axis", int64_t{1}}});
      }};
  for (const auto& change : edits) {
    SCOPED_TRACE(&change - edits.data());
    InputEdit edit(kFractions);
    change(edit);
    const Model model = std::move(edit).before(yolov8());
    EXPECT_THAT([&] { runner_of(model); }, fails_with("Give --color, --mean and --std"));
    EXPECT_EQ(runner_of(model, {.preprocess = {.std = kOnes}}).model().preprocess->std, kOnes);
  }
}

TEST(InputPath, AGraphWithAWholeRecipeOfItsOwnGetsPlainPixels) {
  InputEdit edit(kBytes);
  edit.normalize({103.53F, 116.28F, 123.675F}, {57.375F, 57.12F, 58.395F}, 1);
  const Model model = runner_of(std::move(edit).before(yolov8())).model();
  EXPECT_EQ(std::tuple(model.preprocess->mean, model.preprocess->std, model.preprocess->color),
            std::tuple(kNone, kOnes, ColorOrder::kBgr));
  for (const char* name : {"mean", "std", "color"})
    EXPECT_EQ(model.evidence.at(name).source, Evidence::kProved) << name;
}

TEST(InputPath, WhatTheFileStatesGoesThroughTheGraphToo) {
  Model stock = yolov8();
  stock.stated_preprocess = {.color = ColorOrder::kRgb, .mean = kMiddle, .std = kMiddle};
  InputEdit edit({.size = kSize, .color = ColorOrder::kBgr});
  edit.swap_colors(0);
  edit.normalize(kMiddle, kMiddle, 0);
  EXPECT_TRUE(
      same_boxes(found_by(runner_of(std::move(edit).before(stock))), found_by(runner_of(stock))));
}

TEST(InputPath, ALayersOwnPaddingIsNoResize) {
  TinyYolo yolo;
  InputEdit edit(kFractions);
  edit.apply("Pad", {make_vector(Ints{0, 0, 1, 1, 0, 0, 1, 1})});
  edit.apply("Conv", {random_tensor({3, 3, 3, 3}, 1)});
  const Model model = runner_of(std::move(edit).before(yolo.finish({yolo.yolov8()}))).model();
  EXPECT_EQ(std::pair(model.preprocess->size, model.preprocess->graph_size),
            std::pair(kSize, Size{}));
}

TEST(InputPath, BoxesThatTheGraphScalesBackAreNotScaledAgain) {
  TinyYolo yolo;
  const std::string boxes = yolo.times(yolo.distance_boxes(16), 2);
  const Model doubled = with_stem(
      yolo.finish({yolo.concat({boxes, yolo.sigmoid(yolo.joined(TinyYolo::kClasses, -5))}, 1)}));
  InputEdit edit({.size = {192, 128}});
  edit.resize(kSize, 0);
  // Each square is one colour, so it does not matter who halves the picture.
  const Image image = squares({192, 128});
  try {
    EXPECT_TRUE(same_boxes(found_by(runner_of(std::move(edit).before(doubled)), image),
                           found_by(runner_of(yolov8()), image)));
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::kUnsupported) << error.what();
  }
}

TEST(InputPath, AResizingModelWorksAsAnEngineAndInASession) {
  const Detections expected = found_by(runner_of(yolov8()));
  const TempFolder folder;
  for (const bool is_open : {false, true}) {
    InputEdit edit({.size = {160, 160}, .color = ColorOrder::kBgr, .std = kOnes}, DType::kU8, true,
                   is_open);
    edit.resize(kSize, 0);
    edit.swap_colors(0);
    edit.normalize(kNone, kWhite, 0);
    const fs::path file =
        folder.write("m.onnx", write_onnx(std::move(edit).before(yolov8()).network, {}));
    write_engine(folder / "m.besra", file);
    const Image image = squares();
    for (const fs::path& source : {file, folder / "m.besra"}) {
      Detector detector(source);
      EXPECT_EQ(detector.info().input_size, kSize);
      EXPECT_TRUE(same_boxes(detector.detect(image, kAll), expected));
    }
    EXPECT_THAT([&] { Detector(folder / "m.besra", {.preprocess = {.size = Size{64, 64}}}); },
                fails_with("fixed at 96x64"));
    std::vector<Tensor> outputs;
    Session(folder / "m.besra").run(std::array{Input{std::vector{Frame{image}}}}, outputs);
    EXPECT_EQ(outputs.at(0).shape(), (Shape{1, 7, 120}));
  }
}

/// It takes any size, and has Ultralytics' metadata.
class DynamicExport : public testing::Test {
 protected:
  DynamicExport() {
    TinyYolo yolo;
    std::vector<std::string> maps;
    for (const int stride : {8, 16, 32}) {
      maps.push_back(yolo.concat({yolo.branch(stride, 64), yolo.branch(stride, 3, -1)}, 1));
    }
    model_ = yolo.finish(maps);
    model_.network.inputs[0].shape = {-1, 3, -1, -1};
    model_.metadata = {{"stride", "32"},
                       {"task", "detect"},
                       {"imgsz", "[128, 128]"},
                       {"names", "{0: 'a', 1: 'b', 2: 'c'}"}};
    file_ = folder_.write("m.onnx", write_onnx(model_.network, model_.metadata));
  }

  Detections at_size(Size size, const Image& image) const {
    const Options options{.preprocess = {.size = size, .resize = ResizeMode::kLetterbox}};
    return Detector(file_, options).detect(image, kAll);
  }

  TempFolder folder_;
  Model model_;
  fs::path file_;
  Image wide_ = squares({256, 100});
  Image tall_ = squares({140, 256});
};

TEST_F(DynamicExport, PadsEachImageOfABatchToItsOwnStride) {
  write_engine(folder_ / "m.besra", file_);
  for (const fs::path& source : {file_, folder_ / "m.besra"}) {
    const std::vector<Detections> found =
        Detector(source).detect(std::vector<ImageView>{wide_, tall_, wide_}, kAll);
    EXPECT_TRUE(same_boxes(found[0], at_size({128, 64}, wide_)));
    EXPECT_TRUE(same_boxes(found[1], at_size({96, 128}, tall_)));
    EXPECT_TRUE(same_boxes(found[2], found[0]));
  }
  EXPECT_FALSE(same_boxes(at_size({128, 128}, wide_), at_size({128, 64}, wide_)));
  Detector larger(file_, {.preprocess = {.size = Size{250, 250}}});
  EXPECT_TRUE(same_boxes(larger.detect(wide_, kAll), at_size({256, 128}, wide_)));
}

TEST_F(DynamicExport, KeepsTheFullSizeWhereOneSizeIsNeeded) {
  write_engine(folder_ / "m.besra", file_, {}, {.allowed = {.sizes = {{{128, 128}, {128, 128}}}}});
  EXPECT_TRUE(
      same_boxes(Detector(folder_ / "m.besra").detect(wide_, kAll), at_size({128, 128}, wide_)));
  std::vector<Tensor> outputs;
  Session(file_).run(std::array{Input{std::vector{Frame{wide_}, Frame{tall_}}}}, outputs);
  EXPECT_EQ(outputs.at(0).shape(), (Shape{2, 67, 16, 16}));

  InputEdit edit({.size = {128, 128}}, DType::kF32, false, true);
  edit.apply("Resize", {{}, {}, make_vector(Ints{1, 3, 128, 128})});
  EXPECT_TRUE(same_boxes(found_by(runner_of(std::move(edit).before(model_)), wide_),
                         at_size({128, 128}, wide_)));
}

}  // namespace
}  // namespace besra::test
