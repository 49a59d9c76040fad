// Calibration as a user meets it: through build_engine().
#include <gmock/gmock.h>

#include <bit>

#include "besra/detector.hpp"
#include "besra/engine.hpp"
#include "besra/log.hpp"
#include "besra/session.hpp"
#include "core/error.hpp"
#include "core/isa.hpp"
#include "core/text.hpp"
#include "support/cell_detector.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

using testing::HasSubstr;
using testing::Not;

class Int8Build : public testing::Test {
 protected:
  Int8Build() {
    set_log_callback([this](LogLevel level, std::string_view message) {
      log_ += fmt::format("{}{}\n", level == LogLevel::kWarning ? "warning: " : "", message);
    });
    fs::create_directory(images_);
    for (int i = 0; i < 6; ++i) write_image(images_ / fmt::format("{}.png", i), picture(i));
  }
  ~Int8Build() override { set_log_callback({}); }

  static Image picture(int number) {
    Image image(96, 64);
    for (int cell = 0; cell < 6; ++cell) {
      test::paint_cell(image, cell % 3, cell / 3, 0, 120 + 7 * number + 19 * cell);
      test::paint_cell(image, cell % 3, cell / 3, 2, (number * 6 + cell) * 71 % 256);
    }
    return image;
  }

  /// Scores each cell by its red, which passes through seven layers of 8 channels. The first adds
  /// `disturbance` times the blue to it, and the second takes that away again.
  fs::path write_model(float disturbance) const {
    std::string cfg =
        "[net]\nwidth=96\nheight=64\nchannels=3\n[maxpool]\nsize=32\nstride=32\npadding=0\n";
    std::vector<float> file(5);  // The header: version 0.2.
    file[1] = std::bit_cast<float>(2);
    const auto add = [&](std::vector<float> bias, int channels,
                         const std::map<int, float>& weights) {
      cfg += fmt::format("[convolutional]\nfilters={}\nsize=1\nactivation=linear\n", bias.size());
      const std::size_t start = file.size() + bias.size();
      file.insert(file.end(), bias.begin(), bias.end());
      file.resize(start + bias.size() * channels);
      for (const auto& [index, weight] : weights) file[start + index] = weight;
    };
    const std::vector<float> no_bias(8);
    add(no_bias, 3, {{0, 1}, {2, disturbance}, {5, disturbance}});
    add(no_bias, 8, {{0, 1}, {1, -1}});
    for (int i = 0; i < 5; ++i) add(no_bias, 8, {{0, 1}});
    add({0, 0, 0, 0, -3, 9}, 8, {{4 * 8, 5}});
    folder_.write("m.weights", {reinterpret_cast<const char*>(file.data()), 4 * file.size()});
    return folder_.write("m.cfg", cfg + "[yolo]\nanchors=32,32\nnum=1\nclasses=1\n");
  }

  static std::vector<std::byte> build(const fs::path& model, const Calibration& calibration) {
    return build_engine(model, {.precision = Precision::kInt8}, {.calibration = calibration});
  }

  /// The largest change of a score, on a picture that calibration did not see.
  float score_change(const fs::path& model, const std::vector<std::byte>& engine) const {
    write_file(folder_ / "e.besra", engine);
    const Detections expected = Detector(model).detect(picture(-1), {.score = 0.01F});
    const Detections actual = Detector(folder_ / "e.besra").detect(picture(-1), {.score = 0.01F});
    EXPECT_EQ(expected.size(), 6);
    float change = actual.size() == expected.size() ? 0 : 1;
    for (std::size_t i = 0; i < std::min(actual.size(), expected.size()); ++i) {
      change = std::max(change, std::abs(actual[i].score - expected[i].score));
    }
    return change;
  }

  /// Leaves the table as the releases wrote it that knew no tie.
  void untie() const {
    std::string text = read_text(table_);
    const std::size_t start = text.find("besra#tie");
    folder_.write("m.table", text.erase(start, text.find('\n', start) + 1 - start));
  }

  test::TempFolder folder_;
  const fs::path images_ = folder_ / "images";
  const fs::path table_ = folder_ / "m.table";
  std::string log_;
};

TEST_F(Int8Build, EachMethodKeepsTheDetectionsAndSaysSo) {
  const fs::path model = write_model(0);
  for (const auto method :
       {CalibrationMethod::kPercentile, CalibrationMethod::kMinMax, CalibrationMethod::kEntropy}) {
    log_.clear();
    const float change = score_change(model, build(model, {{images_}, {}, method}));
    EXPECT_GT(change, 0);
    EXPECT_LT(change, 0.01);
    EXPECT_THAT(log_, HasSubstr("7 of 7 layers"));
    EXPECT_THAT(log_, HasSubstr("on 6 images, scores moved by 0.00"));
    EXPECT_THAT(log_, Not(HasSubstr("warning")));
  }
}

TEST_F(Int8Build, NoEngineOfAnotherPrecisionStandsInForTheModel) {
  const fs::path model = write_model(0);
  const fs::path engine = folder_ / "m.besra";
  const auto scores_of = [](const fs::path& path) {
    std::vector<float> scores;
    for (const Detection& d : Detector(path).detect(picture(-1))) scores.push_back(d.score);
    return scores;
  };
  const std::vector<float> exact = scores_of(model);
  write_engine(engine, model);
  EXPECT_EQ(scores_of(engine), exact);
  write_engine(engine, model, {.precision = Precision::kInt8}, {.calibration = {{images_}}});
  EXPECT_NE(scores_of(engine), exact);
  EXPECT_EQ(scores_of(model), exact);
  write_engine(engine, model);
  EXPECT_EQ(scores_of(engine), exact);
}

// Users keep tables, so these names may never change.
TEST_F(Int8Build, AStoredTableOutlivesEditsToTheCfg) {
  const fs::path model = write_model(0);
  const std::vector<std::byte> engine = build(model, {{images_}, table_});
  EXPECT_THAT(read_text(table_),
              testing::AllOf(HasSubstr("\nlayer1@2: "), HasSubstr("\nlayer7@2: ")));
  folder_.write("m.cfg", "# A note.\n\n" + read_text(model));
  log_.clear();
  EXPECT_EQ(score_change(model, build(model, {.table = table_})), score_change(model, engine));
  EXPECT_THAT(log_, HasSubstr("7 of 7 layers"));
}

TEST_F(Int8Build, FindsTheLayerThatHurts) {
  const fs::path model = write_model(200);
  const std::vector<std::byte> engine = build(model, {{images_}, table_});
  EXPECT_LT(score_change(model, engine), 0.01);
  EXPECT_THAT(log_, HasSubstr("6 of 7 layers"));
  EXPECT_EQ(build(model, {.table = table_}), engine);

  // The table decides, even where it is wrong.
  const std::string text = read_text(table_);
  const std::size_t line = text.find('\n') + 1;
  ASSERT_THAT(text.substr(line, text.find('\n', line) - line), HasSubstr("#float"));
  folder_.write("m.table", text.substr(0, line) + text.substr(text.find('\n', line) + 1));
  build(model, {{images_}, table_});
  EXPECT_THAT(log_, HasSubstr("warning: INT8 moved the detections far"));
}

TEST_F(Int8Build, TakesATableWithOneScaleAValue) {
  const fs::path model = write_model(0);
  build(model, {{images_}, table_});
  const std::string text = read_text(table_);
  std::string plain;
  for (const std::string_view line : split_lines(text)) {
    if (line.find('#') == line.npos) plain += fmt::format("{}\r\n", line);
  }
  ASSERT_LT(plain.size(), text.size() / 4);
  folder_.write("m.table", std::string(kByteOrderMark) + plain);
  EXPECT_LT(score_change(model, build(model, {.table = table_})), 0.01);
}

TEST_F(Int8Build, ATableOfOtherWeightsIsMadeAgainOrRefused) {
  build(write_model(0), {{images_}, table_, CalibrationMethod::kMinMax});
  const std::string first = read_text(table_);
  const fs::path retrained = write_model(2);
  EXPECT_THAT([&] { build(retrained, {.table = table_}); },
              test::fails_with("m.table: was made from other weights"));
  EXPECT_EQ(read_text(table_), first);
  const std::vector<std::byte> fresh =
      build(retrained, {{images_}, {}, CalibrationMethod::kMinMax});
  EXPECT_EQ(build(retrained, {{images_}, table_}), fresh);
  EXPECT_EQ(build(retrained, {.table = table_}), fresh);
}

TEST_F(Int8Build, ATableIsTiedToThePixelsScalingButNotToTheSizeOrTheFile) {
  const fs::path model = write_model(0);
  build(model, {{images_}, table_});
  const auto build_with = [&](const PreprocessOptions& preprocess) {
    build_engine(model, {.precision = Precision::kInt8, .preprocess = preprocess},
                 {.calibration = {.table = table_}});
  };
  EXPECT_THAT([&] { build_with({.std = {{64, 64, 64}}}); }, test::fails_with("mean or std"));
  EXPECT_THAT([&] { build_with({.color = ColorOrder::kBgr}); }, test::fails_with("colour order"));
  EXPECT_NO_THROW(build_with({.size = Size{192, 128}}));
  write_engine(folder_ / "float.besra", model);
  EXPECT_NO_THROW(build(folder_ / "float.besra", {.table = table_}));
}

TEST_F(Int8Build, ATableOfAnotherMethodIsMadeAgainOrRefused) {
  using enum CalibrationMethod;
  const fs::path model = write_model(0);
  const std::vector<std::byte> engine = build(model, {{images_}, table_, kEntropy});
  EXPECT_EQ(build(model, {.table = table_}), engine);
  EXPECT_THAT([&] { build(model, {{}, table_, kPercentile}); },
              test::fails_with("by the method entropy, not percentile"));
  build(model, {{images_}, table_, kMinMax});
  EXPECT_THAT(read_text(table_), HasSubstr("besra#tie-minmax-"));
}

TEST_F(Int8Build, AnEditedTableIsNeverReplaced) {
  build(write_model(0), {{images_}, table_});
  const std::string edited = read_text(table_) + "layer2@2#float: 3f800000\n";
  folder_.write("m.table", edited);
  build(write_model(0), {{images_}, table_});
  EXPECT_THAT(log_, HasSubstr("6 of 7 layers"));
  EXPECT_THAT([&] { build(write_model(2), {{images_}, table_}); },
              test::fails_with("has been edited"));
  EXPECT_EQ(read_text(table_), edited);
  folder_.write("m.table", edited + "layer99@2#float: 3f800000\n");
  EXPECT_THAT([&] { build(write_model(0), {.table = table_}); },
              test::fails_with("keeps 'layer99@2' in float"));
}

TEST_F(Int8Build, ATableWithoutATieOpensUnlessItIsSeenNotToFit) {
  using enum CalibrationMethod;
  const std::vector<std::byte> engine = build(write_model(0), {{images_}, table_});
  untie();
  const std::string old = read_text(table_);
  EXPECT_EQ(build(write_model(0), {{images_}, table_, kPercentile}), engine);
  EXPECT_THAT(log_, Not(HasSubstr("warning")));
  EXPECT_EQ(build(write_model(0), {.table = table_}), engine);
  EXPECT_THAT(log_, testing::ContainsRegex("warning: .*m.table does not say.*Give --calibration"));
  EXPECT_THAT([&] { build(write_model(0), {{}, table_, kMinMax}); },
              test::fails_with("not made by the method minmax"));
  EXPECT_THAT([&] { build(write_model(0), {{}, table_, kEntropy}); },
              test::fails_with("percentile or entropy"));
  EXPECT_THAT([&] { build(write_model(5), {{images_}, table_}); },
              test::fails_with("ranges are far from"));
  EXPECT_EQ(read_text(table_), old);
}

// Users keep tables, so the digests of a model may never change.
TEST_F(Int8Build, ATiesDigestsAreFixed) {
  build(write_model(0), {{images_}, table_});
  EXPECT_THAT(read_text(table_),
              HasSubstr("besra#tie-percentile-25392a2b1112538e-4b632ae01dad6d1e-"));
}

TEST_F(Int8Build, TakesAListOfImages) {
  const fs::path model = write_model(0);
  const fs::path list = folder_.write("list.TXT", "images/0.png\r\n\r\n images/5.png \n");
  EXPECT_EQ(build(model, {{list}}), build(model, {{images_ / "0.png", images_ / "5.png"}}));
}

TEST_F(Int8Build, WarnsWhenTheImagesShowNothing) {
  write_image(folder_ / "black.png", Image(96, 64));
  build(write_model(0), {{folder_ / "black.png"}});
  EXPECT_THAT(log_, HasSubstr("warning: the model finds nothing"));
}

TEST_F(Int8Build, RefusesWhatMakesNoSense) {
  const fs::path model = write_model(0);
  const auto refuses = [](const std::function<void()>& call, const std::string& message) {
    EXPECT_THAT(call, test::fails_with(message));
  };
  refuses([&] { Detector(model, {.precision = Precision::kInt8}); }, "needs a quantised model");
  refuses([&] { build(model, {}); }, "needs pictures");
  refuses([&] { build(model, {.table = table_}); }, "as there is no");
  refuses([&] { build(model, {{folder_ / "none.png"}, table_}); }, "none.png");
  EXPECT_FALSE(fs::exists(table_));
  refuses([&] { build_engine(model, {}, {.calibration = {{images_}}}); }, "needs --precision int8");
  refuses([&] { build_engine(model, {}, {.calibration = {.method = CalibrationMethod::kMinMax}}); },
          "needs --precision int8");
  refuses([&] { build(model, {.table = folder_.write("t", "TRT-1-X\nbesra#tie-minmax-12: 0\n")}); },
          "line 2: 'besra#tie-minmax-12' is damaged");
  refuses([&] { build(model, {.table = folder_.write("t", "TRT-1-X\nother: 3c010a14\n")}); },
          "none of the model's values");
  write_file(folder_ / "e.besra", build(model, {{images_}}));
  refuses([&] { build(folder_ / "e.besra", {{images_}}); }, "quantised already");
}

TEST_F(Int8Build, Bf16IsRefusedWhereTheCpuLacksIt) {
  if (has_bf16(active_isa())) GTEST_SKIP() << "this processor has BF16";
  EXPECT_THAT([&] { Detector(write_model(0), {.precision = Precision::kBf16}); },
              test::fails_with("bf16 needs a CPU with"));
}

TEST_F(Int8Build, CalibratesThroughWhatTheEngineFixesForItsInput) {
  const fs::path model = write_model(0);
  const PreprocessOptions brighter{.std = {{64, 64, 64}}};
  const fs::path other = folder_ / "other.table";
  build_engine(model, {.precision = Precision::kInt8, .preprocess = brighter},
               {.calibration = {{images_}, table_}});
  build_engine(model, {.precision = Precision::kInt8},
               {.inputs = {{Session(model).inputs().at(0).name, {.preprocess = brighter}}},
                .calibration = {{images_}, other}});
  EXPECT_EQ(read_text(other), read_text(table_));
}

}  // namespace
}  // namespace besra
