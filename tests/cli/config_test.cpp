#include "cli/program.hpp"
#include "core/text.hpp"
#include "formats/onnx/onnx.hpp"
#include "network/builder.hpp"
#include "resolve/settings.hpp"
#include "support/cell_detector.hpp"
#include "support/tensors.hpp"

namespace besra::test {
namespace {

using testing::HasSubstr;

class ConfigFile : public ProgramTest {
 protected:
  ConfigFile() {
    write_cell_detector(folder_);
    Image picture(200, 100);
    paint_cell(picture, 0, 1, 0);
    paint_cell(picture, 1, 1, 0, 200);
    paint_cell(picture, 2, 0, 1, 170);
    write_image(folder_ / "a.png", picture);
    folder_.write("other.txt", "x\ny\n");
  }

  std::string detect(const std::string& model) const {
    const Outcome outcome = besra(fmt::format("detect {} a.png --format jsonl", model));
    EXPECT_EQ(outcome.status, 0) << outcome.errors;
    return outcome.out;
  }

  /// The config lies in another folder than the model, and than the program runs in.
  std::string config(const std::string& lines) const {
    folder_.write("configs/c.yaml", "model: ../cells.cfg\n" + lines);
    return "configs/c.yaml";
  }
};

TEST_F(ConfigFile, EachKeyDoesWhatItsFlagDoes) {
  const std::string plain = detect("cells.cfg");
  EXPECT_EQ(detect(config("version: 1")), plain);
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"labels: ../other.txt", "--labels other.txt"},
      {"labels: [x, y]", "--labels other.txt"},
      {"size: 64x32", "--size 64x32"},
      {"size: [64, 32]", "--size 64x32"},
      {"Resize: Top-Left\r\npad_value: 255", "--resize top-left --pad-value 255"},
      {"color: bgr", "--color bgr"},
      {"mean: [40, 0, 0]", "--mean 40,0,0"},
      {"std: 300", "--std 300"},
      {"score: 0.95", "--score 0.95"},
      {"top-k: 1", "--top-k 1"},
      {"max-detections: 1", "--max-detections 1"},
      {"classes: [1]", "--classes 1"},
  };
  for (const auto& [lines, flags] : cases) {
    const std::string expected = detect("cells.cfg " + flags);
    EXPECT_NE(expected, plain) << flags;
    EXPECT_EQ(detect(config(lines)), expected) << lines;
  }
}

TEST_F(ConfigFile, FlagsOverrideIt) {
  EXPECT_EQ(detect(config("score: 0.95\ncolor: bgr\nlabels: [p, q]\ndevice: cuda") +
                   " --score 0.25 --color rgb --labels cells.names --device cpu"),
            detect("cells.cfg"));
}

TEST_F(ConfigFile, SaysWhereToRun) {
  EXPECT_THAT(besra("bench --runs 1 --format json " + config("batch: 3")).out,
              HasSubstr("\"batch\":3"));
  EXPECT_THAT(besra("run --output-dir out " + config("backend: none")).errors,
              HasSubstr("no back end 'none'"));
}

TEST_F(ConfigFile, MistakesNameTheLine) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"scroe: 0.5", "c.yaml: line 2: scroe: is not a key"},
      {"score: 50", "line 2: score: expected a number from 0 to 1"},
      {"score: .nan", "line 2: score: expected a number"},
      {"score:", "line 2: score: has no value"},
      {"iou: 0.5\niou: 0.6", "line 3: iou: is given twice"},
      {"resize: crop", "expected one of letterbox, top-left, stretch"},
      {"mean: {r: 1}", "line 2: mean: expected a single value"},
      {"mean: &a [*a]", "line 2: mean: expected a single value"},
      {"mean: [1, 2", "line 3"},
      {"mean: " + std::string(100'000, '['), "lists are nested too deeply"},
      {"anchors: [1, 2, 3]", "expected pairs"},
      {"anchors: [[1, 2], [3, 4]]", "has its anchors in its cfg"},
      {"version: 2", "config files of version 1"},
      {"plugin: ./layer.so", "never loads code"},
      {"backend: [openvino:CPU, CACHE_DIR=here]", "line 2: backend: a config file cannot give"},
  };
  for (const auto& [lines, message] : cases) {
    const Outcome outcome = besra("detect " + config(lines) + " a.png");
    EXPECT_EQ(outcome.status, 1) << message;
    EXPECT_THAT(outcome.errors, HasSubstr(message));
  }
  folder_.write("loop.yaml", "model: loop.yaml");
  EXPECT_THAT(besra("inspect loop.yaml").errors, HasSubstr("is another config file"));
}

TEST_F(ConfigFile, IsNotFollowedWhereItPosesAsAFoldersModel) {
  folder_.write("repository/model.onnx", "model: ../cells.cfg");
  EXPECT_THAT(besra("inspect repository").errors, HasSubstr("model.onnx: is a config file"));
  EXPECT_EQ(besra("inspect repository/model.onnx").status, 0);
}

TEST_F(ConfigFile, StatisticsForPixelsUpToOneGetAWarning) {
  const auto errors = [&](const char* line) { return besra("inspect " + config(line)).errors; };
  EXPECT_THAT(errors("std: [0.229, 0.224, 0.225]"), HasSubstr("from 0 to 255"));
  EXPECT_THAT(errors("std: 1"), testing::Not(HasSubstr("from 0 to 255")));
}

TEST_F(ConfigFile, ADraftGivesWhatItsFlagsGave) {
  folder_.write("a #b: c.txt", "x\ny\n");
  fs::create_directory(folder_ / "configs");
  const std::string model = "cells.cfg --resize letterbox --std 260 --labels 'a #b: c.txt'";
  ASSERT_EQ(besra("inspect " + model + " --write-config configs/draft.yaml").status, 0);
  EXPECT_EQ(detect("configs/draft.yaml"), detect(model));

  const std::string draft = read_text(folder_ / "configs/draft.yaml");
  EXPECT_THAT(draft, HasSubstr("model: ../cells.cfg\n"));
  Options options;
  for (const Setting& setting : settings_of(options)) {
    EXPECT_THAT(draft, HasSubstr(setting.name + ": "));
  }
  EXPECT_EQ(besra("inspect cells.cfg --write-config configs/draft.yaml").status, 1);
  EXPECT_EQ(read_text(folder_ / "configs/draft.yaml"), draft);
}

TEST_F(ConfigFile, ADraftKeepsAClassifiersCrop) {
  NetworkBuilder net;
  const std::string image = net.input({"x", DType::kF32, {1, 3, 32, 32}});
  net.output(net.add("GlobalAveragePool", {image}), {"y", DType::kF32, {1, 3, 1, 1}});
  folder_.write("means.onnx", write_onnx(std::move(net).finish()));
  ASSERT_EQ(besra("inspect means.onnx --write-config draft.yaml").status, 0);
  EXPECT_EQ(detect("draft.yaml"), detect("means.onnx"));
}

}  // namespace
}  // namespace besra::test
