// Whatever a model, a config or an engine holds, its export gives the same results or is refused.
#include "besra/detector.hpp"
#include "besra/engine.hpp"
#include "detect/exported_values.hpp"
#include "export/export.hpp"
#include "formats/onnx/description.hpp"
#include "formats/onnx/onnx.hpp"
#include "lower/lower.hpp"
#include "network/term.hpp"
#include "reference/reference.hpp"
#include "support/crowd_detector.hpp"
#include "support/whole_export.hpp"

namespace besra {
namespace {

using test::fails_with;
using test::numbers_of;
using testing::AllOf;
using testing::FloatNear;
using testing::Pointwise;

constexpr ExportOptions kWhole{.nms = true, .preprocess = true};
constexpr std::array kWays{ExportOptions{}, ExportOptions{.decoding = true},
                           ExportOptions{.nms = true}, ExportOptions{.preprocess = true}, kWhole};

class SameResults : public testing::Test {
 protected:
  fs::path exported(const ExportOptions& with, const DetectOptions& defaults = {}) const {
    Options options = options_;
    options.detect = defaults;
    return folder_.write("m.onnx", export_onnx(open_model(source_, options), with));
  }

  Detections expected(const DetectOptions& defaults = {}) const {
    return Detector(source_, options_).detect(picture_, defaults);
  }

  void expect_reopened(const ExportOptions& with, const DetectOptions& defaults = {}) const {
    ASSERT_GT(expected(defaults).size(), 1);
    EXPECT_THAT(numbers_of(Detector(exported(with, defaults)).detect(picture_)),
                Pointwise(FloatNear(2e-3F), numbers_of(expected(defaults))));
  }

  /// Reopened, and by the graph alone.
  void expect_same(const DetectOptions& defaults = {}) const {
    expect_reopened({}, defaults);
    expect_reopened(kWhole, defaults);
    EXPECT_THAT(numbers_of(test::run_whole(folder_ / "m.onnx", picture_)),
                Pointwise(FloatNear(2e-3F), numbers_of(expected(defaults))));
  }

  void expect_refused(const ExportOptions& with, const std::string& cause, const std::string& flag,
                      const DetectOptions& defaults = {}) const {
    EXPECT_THAT(
        [&] { exported(with, defaults); },
        AllOf(fails_with(cause), fails_with(flag),
              testing::Throws<Error>(testing::Property(&Error::code, ErrorCode::kUnsupported))));
  }

  /// Makes the source an engine whose head has been changed, which must change its results.
  void change_head(const std::function<void(Head&)>& change) {
    const std::vector<float> before = numbers_of(expected());
    write_engine(folder_ / "e.besra", source_, {.backend = "reference"});
    Engine engine = read_engine(map_file(folder_ / "e.besra"));
    change(engine.model.head);
    write_file(source_ = folder_ / "changed.besra", encode_engine(engine));
    ASSERT_NE(numbers_of(expected()), before);
  }

  void use_deepstream(const std::string& rest) {
    source_ = folder_.write("ds.txt",
                            "[property]\nnet-scale-factor=0.00392156\n"
                            "custom-network-config=crowd.cfg\nmodel-file=crowd.weights\n" +
                                rest);
  }

  test::TempFolder folder_;
  fs::path source_ = test::write_crowd_detector(folder_);
  Options options_;
  /// Of the input's size, so that no resizing blurs a comparison.
  Image picture_ = test::noise_picture(64, 48);
};

TEST_F(SameResults, WithEachWayToSelect) {
  using enum NmsMode;
  for (const NmsMode nms : {kClass, kAgnostic, kNone}) {
    for (const bool multi_label : {false, true}) {
      SCOPED_TRACE(fmt::format("{} {}", static_cast<int>(nms), multi_label));
      expect_same({.nms = nms, .multi_label = multi_label});
      expect_same({.top_k = 20,
                   .max_detections = 7,
                   .nms = nms,
                   .classes = {0, 2},
                   .multi_label = multi_label});
    }
  }
}

TEST_F(SameResults, WithMoreThan300Detections) {
  const DetectOptions all{.score = 0, .nms = NmsMode::kNone, .multi_label = true};
  ASSERT_EQ(expected(all).size(), 360);
  expect_reopened({.nms = true}, all);
  EXPECT_EQ(test::run_whole(exported(kWhole, all), picture_).size(), 360);
}

TEST_F(SameResults, WhereAllScoresTie) {
  options_.preprocess = {.mean = {{0, 0, 0}}, .std = {{1e30F, 1e30F, 1e30F}}};
  expect_same({.score = 0.1F, .top_k = 30, .max_detections = 9, .multi_label = true});
}

TEST_F(SameResults, WithDiou) {
  for (const char* keys : {"nms_kind=greedynms", "nms_kind=diounms\nbeta_nms=0.9"}) {
    source_ = test::write_crowd_detector(folder_, "", keys);
    ASSERT_NE(expected().size(), expected({.iou = 0.45F}).size());
    expect_same();
    expect_same({.max_detections = 5, .nms = NmsMode::kAgnostic});
    expect_reopened({.nms = true});
    EXPECT_TRUE(test::run_whole(exported(kWhole, {.score = 1}), picture_).empty());
  }
}

TEST_F(SameResults, WithDiouInALetterbox) {
  source_ = test::write_crowd_detector(folder_, "letter_box=1", "nms_kind=greedynms");
  picture_ = test::noise_picture(64, 20);
  expect_same();
  expect_refused({.nms = true}, "DIoU", "--with-preprocess");
}

TEST_F(SameResults, WithTheLastPixelCountedIn) {
  change_head([](Head& head) { head.defaults.overlap = Overlap::kIouInclusive; });
  expect_same();
}

TEST_F(SameResults, WithTopKForEachLevel) {
  change_head([](Head& head) {
    head.defaults.top_k = 6;
    head.defaults.top_k_per_level = true;
  });
  ASSERT_GT(expected({.nms = NmsMode::kNone}).size(), 6);
  expect_same();
  expect_reopened({.decoding = true});
}

TEST_F(SameResults, WithThresholdsForEachClass) {
  change_head([](Head& head) {
    head.defaults.per_class = {{0, {.iou = 0.1F}}, {1, {.score = 0.4F}}, {2, {.top_k = 2}}};
    head.defaults.multi_label = true;
    head.defaults.max_detections = 12;
  });
  expect_same();
  expect_same({.nms = NmsMode::kAgnostic});
}

TEST_F(SameResults, WithMatrixNms) {
  for (const bool gaussian : {false, true}) {
    change_head([&](Head& head) {
      head.defaults.matrix = {.least_score = 0.2F, .top_k = 25, .gaussian = gaussian};
      head.defaults.score = 0.1F;
      head.defaults.multi_label = true;
    });
    expect_same();
    expect_same({.iou = 0.5F});
  }
  expect_refused(kWhole, "Matrix NMS", "--nms class", {.nms = NmsMode::kAgnostic});
}

TEST_F(SameResults, WithCalibratedScores) {
  using enum ScoreCalibration::Transform;
  for (const auto transform : {kIdentity, kLog, kInverseLogistic}) {
    change_head([&](Head& head) {
      head.score_calibration = {.transform = transform,
                                .default_score = 0.1F,
                                .curves = {{{0.9F, 2, 1, 0.3F}}, std::nullopt, {{1, 1.5F, 0.5F}}},
                                .least_raw_score = 0.1F,
                                .most_raw_detections = 20};
      head.defaults.max_detections = 8;
    });
    expect_same();
  }
}

TEST_F(SameResults, WithDeepStreamsFilters) {
  use_deepstream(
      "cluster-mode=2\nfilter-out-class-ids=1\n[class-attrs-all]\npre-cluster-threshold=0.1\ntopk="
      "9\n"
      "detected-min-w=12\ndetected-max-h=40\n[class-attrs-2]\nnms-iou-threshold=0.6\n"
      "post-cluster-threshold=0.3\n");
  expect_same();
  expect_same({.score = 0.2F, .max_detections = 4, .classes = {0, 1}});
  expect_refused({.nms = true}, "sizes", "--with-preprocess");
}

TEST_F(SameResults, OrRefusedWithDeepStreamsClusters) {
  use_deepstream(
      "cluster-mode=1\n[class-attrs-all]\npre-cluster-threshold=0.1\neps=0.6\nminBoxes=2\n");
  expect_reopened({});
  expect_reopened({.preprocess = true});
  expect_refused(kWhole, "cluster-mode", "--nms class");
  expect_same({.nms = NmsMode::kClass});
}

TEST_F(SameResults, OrRefusedWithTiles) {
  picture_ = test::noise_picture(150, 100);
  const DetectOptions tiles{.tile = Size{64, 64}, .tile_overlap = 0.3F};
  expect_reopened({}, tiles);
  write_engine(folder_ / "e.besra", source_, {}, {.defaults = tiles});
  source_ = folder_ / "e.besra";
  expect_reopened({});
  expect_reopened({.decoding = true});
  expect_refused({.nms = true}, "tiles", "--tile none");
  expect_refused({.preprocess = true}, "tiles", "--tile none");
  EXPECT_EQ(numbers_of(Detector(exported({}, {.tile = Size{}})).detect(picture_)),
            numbers_of(Detector(folder_ / "crowd.cfg").detect(picture_)));
}

TEST_F(SameResults, OrRefusedWithACrop) {
  picture_ = test::noise_picture(150, 100);
  const InputOptions fixed{Rect{20, 10, 90, 70}, {.color = ColorOrder::kBgr}};
  write_engine(folder_ / "e.besra", source_, {}, {.inputs = {{"image", fixed}}});
  source_ = folder_ / "e.besra";
  for (const ExportOptions& with : std::span(kWays).first(3)) expect_reopened(with);
  expect_refused(kWhole, "crop", "--with-preprocess");
}

TEST_F(SameResults, OrRefusedWithLevels) {
  options_.levels = {50, 200};
  for (const ExportOptions& with : std::span(kWays).first(3))
    EXPECT_EQ(open_model(exported(with), {}).config.options.levels.value_or(Levels{}).high, 200);
  expect_refused(kWhole, "levels", "--levels auto");
  write_engine(folder_ / "e.besra", source_, std::exchange(options_, {}));
  source_ = folder_ / "e.besra";
  expect_refused({.preprocess = true}, "levels", "--levels auto");
}

// A last bit that differs flips an 8-bit step, and later layers make much of that.
TEST_F(SameResults, ToTheBitWhenDynamicallyQuantised) {
  Writer w;
  Term x{&w, w.input({"images", DType::kF32, {1, 3, 48, 64}})};
  for (const int64_t channels : {3, 6}) {
    const Names coded = w.add_many("DynamicQuantizeLinear", {x.name}, 3);
    const Tensor kernel = test::random_tensor({6, channels, 4, 4}, 1, 0, 255).to(DType::kU8);
    const std::string zero = w.weight(make_scalar(128.0F).to(DType::kU8));
    const Term sums{&w, w.add("ConvInteger", {coded[0], w.weight(kernel), coded[2], zero},
                              {{"strides", Ints{4, 4}}})};
    x = (sums.as(DType::kF32) * (x.with(coded[1]) * 0.0013F)).apply("Sigmoid");
  }
  const Term rows = x.reshape({1, 6, 12}).apply("Transpose", {}, {{"perm", Ints{0, 2, 1}}});
  w.output((rows.columns(0, 4) * x.constant({9, 9, 60, 40})).name, {"boxes"});
  w.output(rows.columns(4, 6).name, {"scores"});
  source_ = folder_.write("dynamic.onnx", write_onnx(std::move(w).finish()));
  options_.head = "boxes";
  const DetectOptions all{.score = 0.01F, .nms = NmsMode::kNone};
  ASSERT_EQ(expected(all).size(), 12);
  for (const ExportOptions& with : kWays)
    EXPECT_EQ(numbers_of(Detector(exported(with, all)).detect(picture_)),
              numbers_of(expected(all)));
}

// Its two boxes score by how much of the input the picture covers.
TEST_F(SameResults, OrRefusedWithAMaskOfThePadding) {
  Writer w;
  const Term image{&w, w.input({"images", DType::kF32, {1, 3, 48, 64}})};
  const Term mask{&w, w.input({"pixel_mask", DType::kI64, {1, 24, 32}})};
  const auto mean = [](const Term& x) { return x.apply("ReduceMean").reshape({1}); };
  const Term boxes = image.constant({0, 16, 20, 30, 30, 16, 50, 30}) + mean(image);
  const Term scores = mean(mask.as(DType::kF32)) * mask.constant({0.9F, 0, 0, 0.8F});
  w.output(boxes.reshape({1, 2, 4}).name, {"boxes"});
  w.output(scores.reshape({1, 2, 2}).name, {"scores"});
  source_ = folder_.write("masked.onnx", write_onnx(std::move(w).finish()));
  options_ = {.head = "boxes", .preprocess = {.resize = ResizeMode::kLetterbox}};
  picture_ = test::noise_picture(128, 48);
  ASSERT_FLOAT_EQ(expected().items.at(0).score, 0.45F);
  expect_same();
  expect_refused({.decoding = true}, "padding", "--with-preprocess");
}

TEST_F(SameResults, ReopenedWithEachFilterPaddingAndColour) {
  using enum Interpolation;
  picture_ = test::noise_picture(201, 90);
  for (const int channels : {1, 3}) {
    source_ = test::write_crowd_detector(folder_, "letter_box=1", "", channels);
    for (const Interpolation filter : {kBilinear, kBicubic, kNearest, kAntialias, kAntialiasBicubic,
                                       kAlignCorners, kAsymmetric, kNearestExact, kGaussian}) {
      options_.preprocess = {.interpolation = filter, .color = ColorOrder::kBgr};
      for (const ExportOptions& with : kWays) expect_reopened(with);
    }
  }
}

// The input is all that the model sees, so each level of it is compared.
TEST_F(SameResults, InTheGraphWithEachFilterToTheLevel) {
  using enum Interpolation;
  ThreadPool pool(1, {});
  for (const int channels : {1, 3}) {
    source_ = test::write_crowd_detector(folder_, "letter_box=1", "", channels);
    // Ratios that a float holds, since Besra's own runtime has no doubles.
    for (const Size size : {Size{200, 75}, Size{40, 20}}) {
      picture_ = test::noise_picture(size.width, size.height);
      const Tensor pixels(DType::kU8, {1, size.height, size.width, 3});
      std::ranges::copy(picture_.pixels(), pixels.values<std::uint8_t>().begin());
      for (const Interpolation filter :
           {kBilinear, kBicubic, kNearest, kAntialias, kAntialiasBicubic, kAlignCorners,
            kAsymmetric, kNearestExact, kGaussian, kGaussianScipy}) {
        SCOPED_TRACE(fmt::format("{} {} {}", channels, size.width, static_cast<int>(filter)));
        options_.preprocess = {.interpolation = filter};
        Model model = open_model(exported(kWhole), {}).model;
        model.network.outputs = {{channels == 1 ? exported::kGrayPicture : exported::kPicture}};
        const Tensor planes = interpret(model.network, {&pixels, 1})[0];

        Preprocess levels = *model.preprocess;
        levels.channels = channels;
        const Tensor expected(DType::kF32, {1, 48, 64, channels});
        preprocess_image(picture_, levels, place(levels, size), expected.values<float>().data(),
                         pool);
        const double fraction = filter >= kGaussian ? 0.01 : 0;  // They have no whole levels.
        EXPECT_TRUE(test::all_close(
            planes, reference::evaluate(op::Transpose{{0, 3, 1, 2}}, {&expected, 1})[0], fraction,
            0));
      }
    }
  }
}

TEST_F(SameResults, OrRefusedWhereAFlagCannotTakeEffect) {
  EXPECT_THAT([&] { exported({}, {.classes = {3}}); }, fails_with("no class 3"));
  EXPECT_THAT([&] { exported({}, {.tile_overlap = 0.5F}); }, fails_with("needs a tile size"));
  folder_.write("bare.weights", std::string("\0\0\0\0\2\0\0\0\5", 9) + std::string(11, '\0'));
  source_ = folder_.write("bare.cfg",
                          "[net]\nwidth=8\nheight=8\nchannels=3\n[maxpool]\nsize=2\nstride=2\n");
  options_.preprocess.mean = {{1, 2, 3}};
  EXPECT_EQ(open_model(exported({}), {}).model.stated_preprocess.mean, options_.preprocess.mean);
  expect_refused({}, "cannot tell what the outputs mean", "--head", {.score = 0.5F});
}

TEST_F(SameResults, OrRefusedOnceItsOutputsAreChanged) {
  Model model = read_onnx(map_file(exported({.decoding = true})), {}, map_file);
  model.network.outputs.pop_back();
  const fs::path changed = folder_.write("changed.onnx", write_onnx(model.network, model.metadata));
  EXPECT_EQ(Session(changed).outputs().size(), 1);
  EXPECT_THAT([&] { Detector{changed}; }, fails_with("have changed since Besra exported"));
}

}  // namespace
}  // namespace besra
