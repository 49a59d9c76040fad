#include <numbers>

#include "besra/besra.hpp"
#include "formats/onnx/onnx.hpp"
#include "heads/heads.hpp"
#include "lower/lower.hpp"
#include "resolve/resolve.hpp"
#include "runtime/image_runner.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"
#include "tiny_yolo.hpp"

namespace besra {
namespace {

using test::TinyYolo;
using Value = TinyYolo::Value;
using Row = std::vector<float>;
constexpr int kClasses = TinyYolo::kClasses;
constexpr float kScore = 0.3F;

/// Squares of 4x4 pixels in random colours.
Image mosaic(Size size = {96, 64}, unsigned seed = 1) {
  Image image(size.width, size.height);
  const Tensor colors = test::random_tensor({size.height, size.width, 3}, seed, 0, 255);
  for (int y = 0; y < size.height; ++y) {
    for (int x = 0; x < size.width * 3; ++x) {
      const float level = colors.values<float>()[y / 4 * size.width * 3 + x / 12 * 3 + x % 3];
      image.pixels()[y * size.width * 3 + x] = static_cast<std::uint8_t>(level);
    }
  }
  return image;
}

Tensor input_of(const Image& image) {
  Tensor input(DType::kF32, {1, 3, 64, 96});
  for (int i = 0; i < input.size(); ++i) {
    input.values<float>()[i % 3 * 64 * 96 + i / 3] = static_cast<float>(image.pixels()[i]) / 255;
  }
  return input;
}

/// What the network itself gives for the picture.
std::vector<Tensor> run_network(const Model& model, const Image& image = mosaic()) {
  return interpret(model.network, std::array{input_of(image)});
}

std::vector<Row> rows_of(const Tensor& table, bool transposed) {
  std::vector<Row> rows(table.shape()[transposed ? 2 : 1]);
  const int64_t width = table.shape()[2];
  for (int64_t i = 0; i < table.size(); ++i) {
    rows[transposed ? i % width : i / width].push_back(table.values<float>()[i]);
  }
  return rows;
}

/// Every model gets RGB / 255, so that one input serves them all.
ImageRunner open(Model model, Options options = {}) {
  options.preprocess.color = ColorOrder::kRgb;
  options.preprocess.std = {255, 255, 255};
  OpenedModel opened{.model = std::move(model), .name = "tiny"};
  opened.config.options = std::move(options);
  return ImageRunner(std::move(opened));
}

Detections detect(ImageRunner& runner, const DetectOptions& options,
                  const Image& image = mosaic()) {
  return runner.detect(std::array<ImageView, 1>{image}, options).front();
}

Detections all_boxes(Model model, const Options& options = {}) {
  ImageRunner runner = open(std::move(model), options);
  return detect(runner, {.score = kScore, .nms = NmsMode::kNone});
}

void expect_box(const Box& box, const Box& expected) {
  EXPECT_NEAR(box.x1, std::clamp(expected.x1, 0.0F, 96.0F), 0.01);
  EXPECT_NEAR(box.y1, std::clamp(expected.y1, 0.0F, 64.0F), 0.01);
  EXPECT_NEAR(box.x2, std::clamp(expected.x2, 0.0F, 96.0F), 0.01);
  EXPECT_NEAR(box.y2, std::clamp(expected.y2, 0.0F, 64.0F), 0.01);
}

void expect_same(const Detections& actual, const Detections& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  ASSERT_FALSE(expected.empty());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    EXPECT_EQ(actual[i].class_id, expected[i].class_id);
    EXPECT_NEAR(actual[i].score, expected[i].score, 1e-5);
    const Box& a = actual[i].box;
    const Box& b = expected[i].box;
    EXPECT_THAT((Row{a.x1, a.y1, a.x2, a.y2}),
                testing::Pointwise(testing::FloatNear(0.01F), Row{b.x1, b.y1, b.x2, b.y2}));
  }
}

/// Checks the detections against the rows of the network's own output, and returns each with its
/// row. A black picture must give none.
std::vector<std::pair<Detection, Row>> check_rows(const Model& model, bool has_objectness) {
  std::vector<Row> rows = rows_of(run_network(model).front(), !has_objectness);
  const auto score = [&](const Row& row) {
    const auto classes = row.begin() + (has_objectness ? 5 : 4);
    return *std::max_element(classes, classes + kClasses) * (has_objectness ? row[4] : 1);
  };
  std::erase_if(rows, [&](const Row& row) { return score(row) <= kScore; });
  std::ranges::sort(rows, std::greater(), score);
  const Detections found = all_boxes(model);
  EXPECT_EQ(found.size(), rows.size());
  EXPECT_GT(rows.size(), 5);
  ImageRunner runner = open(model);
  EXPECT_TRUE(detect(runner, {}, Image(96, 64)).empty());
  std::vector<std::pair<Detection, Row>> pairs;
  for (std::size_t i = 0; i < std::min(found.size(), rows.size()); ++i) {
    // Rounding may swap two scores that are all but equal.
    const auto distance = [&](const Row& row) {
      return std::abs(std::clamp(row[0] - row[2] / 2, 0.0F, 96.0F) - found[i].box.x1);
    };
    if (i + 1 < rows.size() && score(rows[i]) - score(rows[i + 1]) < 1e-6 &&
        distance(rows[i + 1]) < distance(rows[i])) {
      std::swap(rows[i], rows[i + 1]);
    }
    const Row& row = pairs.emplace_back(found[i], rows[i]).second;
    EXPECT_NEAR(found[i].score, score(row), 1e-5);
    if (found[i].rotated) continue;
    expect_box(found[i].box, {row[0] - row[2] / 2, row[1] - row[3] / 2, row[0] + row[2] / 2,
                              row[1] + row[3] / 2});
  }
  return pairs;
}

/// Checks the family, and that nothing is left of the head's arithmetic.
void expect_lifted(Model model, std::string_view family) {
  model = resolve(model, {});
  EXPECT_EQ(model.head.family, family);
  ASSERT_EQ(model.head.classes, kClasses) << model.evidence["head"].reason;
  const DetectionGraph made = make_detection_graph(model, {96, 64});
  for (const Node& node : made.graph.nodes()) {
    EXPECT_THAT(name_of(node.op), testing::AnyOf("Conv", "Mean", "Pool", "Transpose"));
  }
  EXPECT_EQ(made.decoding.levels.front().classes.squash, Field::kSigmoid);
}

Model make(const std::function<std::vector<Value>(TinyYolo&)>& outputs, Size size = {96, 64}) {
  TinyYolo yolo(size);
  return yolo.finish(outputs(yolo));
}

Model yolov5() {
  return make([](TinyYolo& y) { return std::vector{y.yolov5()}; });
}
Model yolov8() {
  return make([](TinyYolo& y) { return std::vector{y.yolov8()}; });
}
Model yolox(bool decoded, Size size = {96, 64}) {
  return make([&](TinyYolo& y) { return std::vector{y.yolox(decoded)}; }, size);
}

Model raw_yolov5() {
  return make([](TinyYolo& y) { return std::vector{y.anchored_logits(16), y.anchored_logits(8)}; });
}

Model end_to_end(int bins) {
  TinyYolo y;
  const Value rows = y.transpose(y.yolov8(bins, true));
  return y.finish({y.best_pairs(y.slice(rows, 2, 0, 4), y.slice(rows, 2, 4, 99), kClasses, 20)});
}

Model with_onnx_nms() {
  TinyYolo y;
  const Value rows = y.transpose(y.yolov8());
  return y.finish(
      {y.suppressed(y.slice(rows, 2, 0, 4), y.slice(rows, 2, 4, 99),
                    {y.net.ints({1000}), y.net.scalar(0.6F), y.net.scalar(0.4F)}, true)});
}

TEST(Yolo, DecodedHeadsAreLiftedAndGiveTheGraphsOwnBoxes) {
  for (const auto& [model, family] :
       {std::pair(yolov5(), "yolov5"), {yolox(true), "yolox"}, {yolov8(), "yolov8"}}) {
    SCOPED_TRACE(family);
    expect_lifted(model, family);
    check_rows(model, family != std::string("yolov8"));
  }
}

TEST(Yolo, OtherSpellingsGiveTheSameBoxes) {
  const Detections expected = all_boxes(yolov8());
  const std::function<std::vector<Value>(TinyYolo&)> spellings[] = {
      [](TinyYolo& y) { return std::vector{y.transpose(y.yolov8())}; },
      [](TinyYolo& y) { return std::vector{y.yolov8(16, true)}; },
      [](TinyYolo& y) {
        const Value places = y.net.weight(make_tensor<int64_t>({4, 2}, {0, 0, 0, 1, 0, 2, 0, 3}));
        return std::vector{
            y.add("ScatterND", {y.yolov8(1), places, y.reshape(y.distance_boxes(16), {4, -1})})};
      },
      [](TinyYolo& y) {
        return std::vector{y.sigmoid(y.joined(kClasses, -5)), y.distance_boxes(16)};
      },
      [](TinyYolo& y) {
        const Value sides = y.net.weight(make_tensor<float>({7, 1}, {96, 64, 96, 64, 1, 1, 1}));
        return std::vector{y.add("Div", {y.yolov8(), sides})};
      },
      [](TinyYolo& y) { return std::vector{y.concat({y.joined(64), y.joined(kClasses, -5)}, 1)}; },
      [](TinyYolo& y) {
        return std::vector{y.branch(8, 64), y.sigmoid(y.branch(8, kClasses, -5)), y.branch(16, 64),
                           y.sigmoid(y.branch(16, kClasses, -5))};
      }};
  for (const auto& spelling : spellings) {
    SCOPED_TRACE(&spelling - spellings);
    expect_lifted(make(spelling), "yolov8");
    expect_same(all_boxes(make(spelling)), expected);
  }
}

TEST(Yolo, OfTwoHeadsTheAuxiliaryOneComesFirst) {
  const Model dual = make([](TinyYolo& y) { return std::vector{y.yolov8(1), y.yolov8()}; });
  expect_same(all_boxes(dual), all_boxes(yolov8()));
}

TEST(Yolo, AnExportForAFixedBatchTakesOneImage) {
  // 4 is also the number of a box's sides, and 3 that of the anchors.
  for (const int batch : {3, 4}) {
    TinyYolo v5({96, 64}, batch);
    expect_same(all_boxes(v5.finish({v5.yolov5()})), all_boxes(yolov5()));
    TinyYolo v6({96, 64}, batch);
    const Value ones =
        v6.net.weight(make_tensor({batch, 1, 120}, Row(std::size_t{120} * batch, 1)));
    const Value scores = v6.sigmoid(v6.joined(kClasses, -5));
    const Model model = v6.finish({v6.concat({v6.distance_boxes(16), ones, scores}, 1)});
    expect_lifted(model, "yolov6");
    expect_same(all_boxes(model), all_boxes(yolov8()));
  }
  TinyYolo y({96, 64}, 2);
  const Model mixed = y.finish({y.add("Softmax", {y.yolov8()}, {{"axis", int64_t{0}}})});
  EXPECT_THAT([&] { open(mixed); }, test::fails_with("export it with a batch of 1"));
}

TEST(Yolo, AnExportForAFixedBatchMaySuppressEachImage) {
  TinyYolo y({96, 64}, 2);
  const Value table = y.transpose(y.yolov8());
  const Model model =
      y.finish({y.suppressed(y.slice(table, 2, 0, 4), y.slice(table, 2, 4, 99),
                             {y.net.ints({1000}), y.net.scalar(0.6F), y.net.scalar(0.4F)}, true)});
  ImageRunner batched = open(model);
  ImageRunner single = open(with_onnx_nms());
  expect_same(detect(batched, {}), detect(single, {}));
}

TEST(Yolo, AnOutputThatSharesOneQuantisationKeepsItsScores) {
  const Model model = make([](TinyYolo& y) {
    const Value scale = y.net.scalar(2.5F);
    const Value zero = y.net.weight(make_scalar<std::uint8_t>(0));
    return std::vector{y.add("DequantizeLinear",
                             {y.add("QuantizeLinear", {y.yolov8(), scale, zero}), scale, zero})};
  });
  expect_same(all_boxes(model), all_boxes(yolov8()));
}

TEST(Yolo, CalibrationKeepsScoresThatAreJoinedToBoxes) {
  const test::TempFolder folder;
  TinyYolo y;
  y.deepen();
  const Model model = y.finish({y.yolov8()});
  const fs::path onnx = folder.write("m.onnx", write_onnx(model.network));
  Calibration calibration;
  for (const unsigned seed : {2, 3, 4, 5}) {
    write_image(calibration.images.emplace_back(folder / fmt::format("{}.png", seed)),
                mosaic({96, 64}, seed));
  }
  std::string log;
  set_log_callback([&](LogLevel, std::string_view message) { log += message; });
  EXPECT_NO_THROW(write_engine(folder / "m.besra", onnx, {.precision = Precision::kInt8},
                               {.calibration = calibration}));
  set_log_callback({});
  EXPECT_THAT(log, testing::HasSubstr("on 4 images, scores moved by 0.00"));

  // On a scale that reached the boxes' 96 pixels, scores would come in steps of 0.38.
  const auto scores_in = [](const Tensor& table) {
    const auto scores = table.values<float>().last(kClasses * table.shape()[2]);
    return Row(scores.begin(), scores.end());
  };
  const Row exact = scores_in(run_network(model)[0]);
  const Row rounded = scores_in(Session(folder / "m.besra").run(std::array{input_of(mosaic())})[0]);
  EXPECT_THAT(rounded, testing::Pointwise(testing::FloatNear(0.01F), exact));
  EXPECT_THAT(rounded, testing::Not(testing::Pointwise(testing::FloatNear(1e-4F), exact)));
  const Detections found = Detector(folder / "m.besra").detect(mosaic());
  ASSERT_FALSE(found.empty());
  EXPECT_NEAR(found[0].score, std::ranges::max(exact), 0.01);
}

TEST(Yolo, YoloxIsTheSameWithAndWithoutItsGridAtAnySize) {
  // 540 rows make 68 cells of 8, although 540 / 68 is less.
  for (const Size size : {Size{96, 64}, {100, 540}}) {
    ImageRunner raw = open(yolox(false, size));
    ImageRunner decoded = open(yolox(true, size));
    expect_same(detect(raw, {}, mosaic(size)), detect(decoded, {}, mosaic(size)));
  }
  Model model = yolox(false);
  model = resolve(model, {});
  const Preprocess preprocess = model.preprocess.value_or(Preprocess{});
  EXPECT_EQ(preprocess.color, ColorOrder::kBgr);
  EXPECT_EQ(preprocess.resize, ResizeMode::kTopLeft);
  EXPECT_EQ(preprocess.std[0], 1);
}

TEST(Yolo, RawHeadsNeedTheirAnchors) {
  EXPECT_THAT([] { open(raw_yolov5()); }, test::fails_with("--anchors"));
  const Options options{.anchors = {TinyYolo::kAnchors.begin(), TinyYolo::kAnchors.end()}};
  expect_same(all_boxes(raw_yolov5(), options), all_boxes(yolov5()));
}

TEST(Yolo, Keypoints) {
  const Model model =
      make([](TinyYolo& y) { return std::vector{y.concat({y.yolov8(), y.keypoints(2)}, 1)}; });
  expect_lifted(model, "yolov8");
  for (const auto& [found, row] : check_rows(model, false)) {
    ASSERT_EQ(found.keypoints.size(), 2);
    const Keypoint& point = found.keypoints[1];
    EXPECT_THAT((Row{point.x, point.y, point.score}),
                testing::Pointwise(testing::FloatNear(1e-3F), Row(row.end() - 3, row.end())));
  }
}

TEST(Yolo, BoxesAndKeypointsAreEachInPixelsOrInFractions) {
  const auto detect_with = [](bool scale_boxes, bool scale_points) {
    TinyYolo y;
    const auto scaled = [&](const Value& table, bool scale, const Row& sides) {
      return scale ? y.add("Div", {table, y.net.weight(make_tensor({std::ssize(sides), 1}, sides))})
                   : table;
    };
    return all_boxes(y.finish({y.concat({scaled(y.yolov8(), scale_boxes, {96, 64, 96, 64, 1, 1, 1}),
                                         scaled(y.keypoints(1), scale_points, {96, 64, 1})},
                                        1)}));
  };
  const Detections expected = detect_with(false, false);
  for (const auto& [boxes, points] : {std::pair(true, false), {false, true}, {true, true}}) {
    const Detections found = detect_with(boxes, points);
    ASSERT_NO_FATAL_FAILURE(expect_same(found, expected));
    EXPECT_NEAR(found[0].keypoints.at(0).x, expected[0].keypoints.at(0).x, 0.01);
    EXPECT_NEAR(found[0].keypoints.at(0).y, expected[0].keypoints.at(0).y, 0.01);
  }
}

TEST(Yolo, AnObjectnessOfOneIsNoClass) {
  TinyYolo y;
  const Value ones = y.net.weight(make_tensor({1, 1, 120}, Row(120, 1)));
  const Model model = y.finish(
      {y.transpose(y.concat({y.distance_boxes(1), ones, y.sigmoid(y.joined(kClasses, -5))}, 1))});
  expect_lifted(model, "yolov6");
  check_rows(model, true);
}

TEST(Yolo, KeypointsMayComeBeforeTheClasses) {
  TinyYolo y;
  const Value table = y.yolov5();
  const Value centers = y.plus(y.slice(table, 2, 0, 2), 1);
  const Detections found = all_boxes(y.finish(
      {y.concat({y.slice(table, 2, 0, 5), centers, centers, y.slice(table, 2, 5, 99)}, 2)}));
  expect_same(found, all_boxes(yolov5()));
  EXPECT_EQ(found[0].keypoints.size(), 2);
}

TEST(Yolo, RotatedBoxes) {
  const Model model = make([](TinyYolo& y) {
    const Value angles = y.times(y.plus(y.sigmoid(y.joined(1)), -0.25F), std::numbers::pi_v<float>);
    return std::vector{y.concat(
        {y.distance_boxes(16, false, angles), y.sigmoid(y.joined(kClasses, -5)), angles}, 1)};
  });
  expect_lifted(model, "yolov8");
  EXPECT_EQ(open(model).model().head.defaults.overlap, Overlap::kProbabilistic);
  for (const auto& [found, row] : check_rows(model, false)) {
    const RotatedBox box = found.rotated.value_or(RotatedBox{});
    EXPECT_THAT((Row{box.cx, box.cy, box.width, box.height, box.angle}),
                testing::Pointwise(testing::FloatNear(1e-3F),
                                   Row{row[0], row[1], row[2], row[3], row.back()}));
  }
}

TEST(Yolo, Masks) {
  // With prototypes as large as the input, a mask is the sign of their weighted sum.
  const Model model = make([](TinyYolo& y) {
    return std::vector{y.concat({y.yolov8(), y.joined(5)}, 1), y.branch(1, 5)};
  });
  const Tensor maps = run_network(model)[1];
  int set = 0;
  for (const auto& [found, row] : check_rows(model, false)) {
    const Mask mask = found.mask.value_or(Mask{});
    const int x = static_cast<int>((found.box.x1 + found.box.x2) / 2);
    const int y = static_cast<int>((found.box.y1 + found.box.y2) / 2);
    float sum = 0;
    for (int i = 0; i < 5; ++i) sum += row[7 + i] * maps.values<float>()[(i * 64 + y) * 96 + x];
    EXPECT_EQ(mask.pixels.at((y - mask.top) * mask.width + x - mask.left), sum > 0);
    set += static_cast<int>(sum > 0);
  }
  EXPECT_GT(set, 0);
}

TEST(Yolo, RawHeadsHaveTheSameMasks) {
  for (const bool silu : {false, true}) {
    const auto prototypes = [&](TinyYolo& y) {
      const Value maps = y.branch(2, 5);
      return silu ? y.add("Mul", {maps, y.sigmoid(maps)}) : maps;
    };
    const Detections decoded = all_boxes(make([&](TinyYolo& y) {
      return std::vector{y.concat({y.yolov8(), y.joined(5)}, 1), prototypes(y)};
    }));
    const Detections raw = all_boxes(make([&](TinyYolo& y) {
      std::vector<Value> outputs;
      for (const int stride : TinyYolo::kStrides) {
        outputs.insert(outputs.end(),
                       {y.branch(stride, 64), y.branch(stride, kClasses, -5), y.branch(stride, 5)});
      }
      outputs.push_back(prototypes(y));
      return outputs;
    }));
    ASSERT_NO_FATAL_FAILURE(expect_same(raw, decoded));
    for (std::size_t i = 0; i < raw.size(); ++i) {
      EXPECT_EQ(raw[i].mask.value_or(Mask{}).pixels, decoded[i].mask.value_or(Mask{}).pixels);
    }
  }
}

TEST(Yolo, AMaskOfCoarsePrototypesEndsAtItsBox) {
  const Detections found = all_boxes(make([](TinyYolo& y) {
    return std::vector{y.concat({y.yolov8(), y.joined(5)}, 1), y.branch(4, 5)};
  }));
  ASSERT_GT(found.size(), 0);
  for (const Detection& d : found) {
    const Mask mask = d.mask.value_or(Mask{});
    EXPECT_THAT((std::array{mask.left, mask.top, mask.left + mask.width, mask.top + mask.height}),
                testing::ElementsAre(std::ceil(d.box.x1), std::ceil(d.box.y1), std::ceil(d.box.x2),
                                     std::ceil(d.box.y2)));
  }
}

TEST(Yolo, EndToEndHeadsNeedNoNms) {
  for (const auto& [bins, family] : {std::pair(16, "yolov10"), {1, "yolo26"}}) {
    expect_lifted(end_to_end(bins), family);
    ImageRunner runner = open(end_to_end(bins));
    Row scores;
    for (const Detection& found : detect(runner, {.score = 0})) scores.push_back(found.score);
    const Row own = rows_of(run_network(end_to_end(bins))[0], true)[4];
    EXPECT_THAT(scores, testing::Pointwise(testing::FloatNear(1e-5F), own));
    EXPECT_EQ(detect(runner, {.score = 0, .max_detections = 50}).size(), 50);
  }
}

TEST(Yolo, NmsInTheGraphGivesDefaultsThatEachCallCanChange) {
  expect_lifted(with_onnx_nms(), "yolov8");
  ImageRunner runner = open(with_onnx_nms());
  const Detections own = detect(runner, {.score = 0.4F});
  expect_same(detect(runner, {}), own);
  EXPECT_EQ(runner.model().head.defaults.iou, 0.6F);
  EXPECT_GT(detect(runner, {.score = 0.001F, .iou = 0.99F}).size(), own.size());
  EXPECT_EQ(std::ssize(own), run_network(with_onnx_nms())[0].shape()[0]);
}

TEST(Yolo, NmsKeepsClassesApartOnlyIfTheGraphMovesTheirBoxes) {
  for (const NmsMode mode : {NmsMode::kClass, NmsMode::kAgnostic}) {
    TinyYolo y;
    const Value table = y.yolov5();
    const Value scores = y.add("Mul", {y.slice(table, 2, 5, 99), y.slice(table, 2, 4, 5)});
    const Value best = y.add("ReduceMax", {scores}, {{"axes", TinyYolo::Ints{2}}});
    const Value ids =
        y.add("Cast", {y.add("ArgMax", {scores}, {{"axis", int64_t{2}}})}, {{"to", int64_t{1}}});
    const Value shift = y.add("Mul", {ids, y.net.weight(make_vector<float>({1, 1, 0, 0}))});
    const Value boxes =
        y.add("Add", {y.slice(table, 2, 0, 4), y.times(shift, mode == NmsMode::kClass ? 640 : 0)});
    const Value kept = y.add(
        "NonMaxSuppression",
        {boxes, y.transpose(best), y.net.ints({1000}), y.net.scalar(0.3F), y.net.scalar(0.35F)},
        {{"center_point_box", int64_t{1}}});
    const Value rows = y.concat({y.slice(table, 2, 0, 4), ids, best}, 2);
    const Model model =
        y.finish({y.add("GatherND", {rows, y.gather(kept, 1, y.net.ints({0, 2}))})});
    ImageRunner runner = open(model);
    EXPECT_EQ(runner.model().head.defaults.nms, mode);
    EXPECT_EQ(std::ssize(detect(runner, {})), run_network(model)[0].shape()[0]);
  }
}

TEST(Yolo, UltralyticsNmsGivesItsFilterItsLimitAndItsClassRule) {
  for (const NmsMode mode : {NmsMode::kClass, NmsMode::kAgnostic}) {
    TinyYolo y;
    const Value table = y.transpose(y.yolov8(16, true));
    const Value classes = y.slice(table, 2, 4, 99);
    const Value ids = y.as_floats(y.add("ArgMax", {classes}, {{"axis", int64_t{2}}}));
    const Value all =
        y.reshape(y.concat({y.slice(table, 2, 0, 4), y.largest(classes), ids}, 2), {-1, 6});
    const Value passed =
        y.add("Greater", {y.reshape(y.slice(all, 1, 4, 5), {-1}), y.net.scalar(0.35F)});
    const Value rows = y.add("GatherND", {all, y.transpose(y.add("NonZero", {passed}), {1, 0})});
    Value boxes = y.times(y.slice(rows, 1, 0, 4), 0.001F);
    if (mode == NmsMode::kClass) boxes = y.add("Add", {boxes, y.slice(rows, 1, 5, 6)});
    const Value kept = y.add("NonMaxSuppression", {y.reshape(boxes, {1, -1, 4}),
                                                   y.reshape(y.slice(rows, 1, 4, 5), {1, 1, -1}),
                                                   y.net.ints({1000}), y.net.scalar(0.3F)});
    const Model model =
        y.finish({y.gather(rows, 0, y.slice(y.reshape(y.slice(kept, 1, 2, 3), {-1}), 0, 0, 17))});
    expect_lifted(model, "yolov8");
    const Selection defaults = open(model).model().head.defaults;
    EXPECT_EQ(defaults.nms, mode);
    EXPECT_EQ(defaults.score, 0.35F);
    EXPECT_EQ(defaults.iou, 0.3F);
    EXPECT_EQ(defaults.max_detections, 17);
    EXPECT_FALSE(defaults.multi_label);
  }
}

TEST(Yolo, EfficientNms) {
  TinyYolo y;
  const Value table = y.yolov5();
  const Value scores = y.add("Mul", {y.slice(table, 2, 5, 99), y.slice(table, 2, 4, 5)});
  const Value count = y.add("EfficientNMS_TRT", {y.slice(table, 2, 0, 4), scores},
                            {{"score_threshold", 0.35F},
                             {"iou_threshold", 0.5F},
                             {"max_output_boxes", int64_t{1000}},
                             {"box_coding", int64_t{1}}});
  const Model model =
      y.finish({count, y.further(count, 1), y.further(count, 2), y.further(count, 3)});
  expect_lifted(model, "yolov5");
  ImageRunner runner = open(model);
  EXPECT_EQ(detect(runner, {}).size(), to_vector<int>(run_network(model)[0]).front());
  EXPECT_GT(detect(runner, {.score = 0.001F}).size(), detect(runner, {}).size());
  EXPECT_LT(detect(runner, {.score = 0.5F}).size(), detect(runner, {}).size());
  EXPECT_TRUE(detect(runner, {}, Image(96, 64)).empty());
  EXPECT_EQ(to_vector<int>(run_network(model, Image(96, 64))[0]).front(), 0);
}

TEST(Yolo, BatchesEqualSingleRunsAndABlankImageIsEmpty) {
  const std::vector<Image> images{mosaic({96, 64}, 2), mosaic({50, 70}, 3), Image(96, 64),
                                  mosaic({200, 90}, 4), mosaic({97, 65}, 5)};
  for (const Model& model : {yolov5(), yolov8(), yolox(false), end_to_end(1), with_onnx_nms()}) {
    ImageRunner runner = open(model, {.batch = {.max = 4}});
    const std::vector<Detections> results =
        runner.detect(std::vector<ImageView>(images.begin(), images.end()), {});
    EXPECT_TRUE(results[2].empty());
    for (const int i : {0, 1, 3, 4}) expect_same(results[i], detect(runner, {}, images[i]));
  }
}

Model unknown_boxes() {
  return make([](TinyYolo& y) {
    return std::vector{y.transpose(y.add("Tanh", {y.joined(kClasses)})),
                       y.transpose(y.add("Softplus", {y.joined(4)}))};
  });
}

TEST(Heads, AnUnknownHeadShowsItsOutputsAndTheFlags) {
  try {
    open(unknown_boxes());
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::kUnsupported);
    EXPECT_THAT(error.what(),
                testing::AllOf(testing::HasSubstr("output0 f32[1,120,3]"),
                               testing::HasSubstr("--head"), testing::HasSubstr("boxes")));
  }
  EXPECT_EQ(open(unknown_boxes(), {.head = "boxes"}).model().head.classes, kClasses);
}

TEST(Heads, ANameDoesNotMakeBoxesOfLogits) {
  TinyYolo y;
  const Model scrambled = y.finish({y.reshape(y.joined(7), {1, -1, 8})});
  EXPECT_THAT([&] { open(scrambled, {.head = "yolox"}); }, test::fails_with("not those of"));
}

TEST(Heads, RefusesFlagsThatCannotHold) {
  EXPECT_THAT([] { open(yolov8(), {.head = "yolov99"}); }, test::fails_with("choose from"));
  EXPECT_THAT([] { open(yolov8(), {.head = "darknet"}); }, test::fails_with("f32[1,7,120]"));
  EXPECT_THAT([] { open(yolov8(), {.preprocess = {.size = Size{64, 64}}}); },
              test::fails_with("fixed at 96x64"));
}

TEST(Heads, AnOpenSizeThatDoesNotFitNamesTheFlag) {
  Model model = yolov8();
  model.network.inputs[0].shape = {-1, 3, -1, -1};
  EXPECT_THAT([&] { open(model); }, test::fails_with("the size 640x640: give --size"));
}

TEST(Heads, ReadsNamesAsPythonWritesThem) {
  Model model = yolov8();
  model.metadata = {{"names", R"({0: '5\' 3"', 1: 'a\\b', 2: 'c\td'})"}};
  model = resolve(model, {});
  EXPECT_THAT(model.labels, testing::ElementsAre("5' 3\"", "a\\b", "c\td"));
}

TEST(Heads, ReadsLabelsAndSizeFromMetadata) {
  Model model = yolov8();
  model.network.inputs[0].shape = {-1, 3, -1, -1};
  model.metadata = {{"names", R"({0: 'a, b', 2: "o'clock", 1: 'null'})"}, {"imgsz", "[64, 96]"}};
  model = resolve(model, {});
  EXPECT_THAT(model.labels, testing::ElementsAre("a, b", "null", "o'clock"));
  EXPECT_EQ(model.preprocess.value_or(Preprocess{}).size, (Size{96, 64}));
}

}  // namespace
}  // namespace besra
