#include <nlohmann/json.hpp>

#include "cli/program.hpp"
#include "core/text.hpp"
#include "support/cell_detector.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

using nlohmann::json;
using test::Outcome;
using testing::AllOf;
using testing::HasSubstr;

/// One picture with red at the bottom left and green at the top right.
class Eval : public test::ProgramTest {
 protected:
  Eval() {
    test::write_cell_detector(folder_);
    Image picture(192, 128);
    test::paint_cell(picture, 0, 1, 0);
    test::paint_cell(picture, 2, 0, 1);
    fs::create_directory(folder_ / "images");
    write_image(folder_ / "images/a.png", picture);
  }

  Outcome eval(const std::string& annotations, const std::string& flags = "") const {
    return besra("eval cells.cfg --images images --format json --annotations " + annotations + " " +
                 flags);
  }

  double map_of(const std::string& annotations) const {
    const Outcome outcome = eval(annotations);
    EXPECT_EQ(outcome.status, 0) << outcome.errors;
    return json::parse(outcome.out)["map"];
  }

  json coco_ = json::parse(R"({
    "images": [{"id": 7, "file_name": "C:\\photos\\a.png", "width": 192, "height": 128}],
    "categories": [{"id": 9, "name": "Red"}, {"id": 4, "name": "green"}],
    "annotations": [{"image_id": 7, "category_id": 9, "bbox": [0, 64, 64, 64]},
                    {"image_id": 7, "category_id": 4, "bbox": [128, 0, 64, 64], "iscrowd": 0}]})");
};

TEST_F(Eval, MatchesCategoriesByNameAndWritesResultsUnderTheirIds) {
  folder_.write("coco.json", "\xEF\xBB\xBF\r\n" + coco_.dump());
  const Outcome outcome = eval("coco.json", "--results found.json --plot curve.svg");
  ASSERT_EQ(outcome.status, 0) << outcome.errors;
  const json report = json::parse(outcome.out);
  EXPECT_EQ(report["map"], 1);
  EXPECT_EQ(report["classes"][0]["name"], "green");
  const json found = json::parse(read_text(folder_ / "found.json"));
  EXPECT_EQ(found[0]["image_id"], 7);
  EXPECT_EQ(found[0]["category_id"], found[0]["bbox"][0] == 0 ? 9 : 4);
  EXPECT_THAT(read_text(folder_ / "curve.svg"), HasSubstr("<title>Red: 1.000</title>"));
}

TEST_F(Eval, ACategoryThatTheModelLacksScoresNothingAndItsNameStaysText) {
  coco_["categories"][0]["name"] = "<b>";
  folder_.write("coco.json", coco_.dump());
  const Outcome outcome = eval("coco.json", "--plot curve.svg");
  EXPECT_EQ(json::parse(outcome.out)["map"], 0.5);
  EXPECT_THAT(outcome.errors, HasSubstr("no class for 1 categories"));
  EXPECT_THAT(read_text(folder_ / "curve.svg"), HasSubstr("&#60;b&#62;"));
}

TEST_F(Eval, ReadsYoloAndDotaLabelsAsPeopleSaveThem) {
  folder_.write("yolo/a.TXT",
                "\xEF\xBB\xBF"
                "0 0.166667 0.75 0.333333 0.5 \r\n\r\n1\t0.666667 0 1 0 1 0.5 0.666667 0.5");
  EXPECT_EQ(map_of("yolo"), 1);
  folder_.write("yolo/classes.txt", "green\nred\n");
  EXPECT_LT(map_of("yolo"), 0.5);
  folder_.write("a.txt",
                "imagesource:GoogleEarth\r\ngsd:0.2\r\n0 64 64 64 64 128 0 128 RED 0\r\n0 0 9 0 9 "
                "9 0 9 red 1\r\n");
  EXPECT_EQ(map_of("a.txt"), 1);
}

TEST_F(Eval, ADataYamlGivesTheImagesAndTheOrderOfTheClasses) {
  folder_.write("labels/a.txt", "1 0.166667 0.75 0.333333 0.5\n0 0.833333 0.25 0.333333 0.5\n");
  folder_.write("data.yaml", "val: images\nnames: [green, red]\n");
  EXPECT_EQ(json::parse(besra("eval cells.cfg --annotations data.yaml --format json").out)["map"],
            1);
  EXPECT_EQ(map_of("labels"), 1);
  const Outcome outcome = besra("eval cells.cfg --annotations labels");
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.errors, HasSubstr("--images"));
}

TEST_F(Eval, RefusesItsOwnPredictionsAndThenWritesNothing) {
  ASSERT_EQ(besra("detect cells.cfg images --format yolo --output-dir found").status, 0);
  const Outcome outcome = eval("found", "--results found.json --plot curve.svg");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.errors, HasSubstr("predictions, not ground truth"));
  EXPECT_FALSE(fs::exists(folder_ / "found.json") || fs::exists(folder_ / "curve.svg"));
}

TEST_F(Eval, MultiLabelAndClassesTakeEffect) {
  Image picture(192, 128);
  for (const int channel : {0, 1}) test::paint_cell(picture, 0, 1, channel);
  write_image(folder_ / "images/a.png", picture);
  coco_["annotations"][1]["bbox"] = coco_["annotations"][0]["bbox"];
  folder_.write("coco.json", coco_.dump());
  EXPECT_EQ(map_of("coco.json"), 1);
  EXPECT_EQ(json::parse(eval("coco.json", "--multi-label=false").out)["map"], 0.5);
  const json report = json::parse(eval("coco.json", "--classes 1").out);
  EXPECT_EQ(report["map"], 1);
  ASSERT_EQ(report["classes"].size(), 1);
  EXPECT_EQ(report["classes"][0]["name"], "green");
}

TEST_F(Eval, StoredClassesCountAndStoredThresholdsDoNot) {
  folder_.write("coco.json", coco_.dump());
  folder_.write("c.yaml", "model: cells.cfg\nclasses: 1");
  folder_.write("few.yaml", "model: cells.cfg\nscore: 1\ntop-k: 1\nmax-detections: 1");
  ASSERT_EQ(besra("build cells.cfg -o e.besra --classes 1 --top-k 1").status, 0);
  for (const auto& [model, classes] :
       {std::pair("c.yaml", 1), {"e.besra", 1}, {"e.besra --classes all", 2}, {"few.yaml", 2}}) {
    const json report = json::parse(
        besra(fmt::format("eval {} --images images --format json --annotations coco.json", model))
            .out);
    EXPECT_EQ(report["map"], 1) << model;
    EXPECT_EQ(report["classes"].size(), classes) << model;
  }
  EXPECT_EQ(json::parse(eval("coco.json", "--top-k 1").out)["map"], 0.5);
}

TEST_F(Eval, ResultsKeepIdsThatAreText) {
  coco_["images"][0]["id"] = "7";
  coco_["categories"][0]["id"] = "9";
  folder_.write("coco.json", coco_.dump());
  ASSERT_EQ(eval("coco.json", "--classes 0 --results found.json").status, 0);
  const json found = json::parse(read_text(folder_ / "found.json"));
  EXPECT_EQ(found[0]["image_id"], "7");
  EXPECT_EQ(found[0]["category_id"], "9");
}

TEST_F(Eval, NamesThePlaceOfABadLabel) {
  const auto error_of = [&](const std::string& name, const std::string& content) {
    folder_.write(name, content);
    const Outcome outcome = eval(name);
    EXPECT_EQ(outcome.status, 1) << content;
    return outcome.errors;
  };
  EXPECT_THAT(error_of("a.txt", "\n0 32 96 64 64"),
              AllOf(HasSubstr("a.txt: line 2"), HasSubstr("fraction")));
  EXPECT_THAT(error_of("a.txt", "2 0.5 0.5 0.1 0.1"), HasSubstr("no class 2"));
  EXPECT_THAT(error_of("b.txt", "0 0.5 0.5 0.1 0.1"), HasSubstr("named after an image"));
  EXPECT_THAT(error_of("c.json", "{\"images\": ["), HasSubstr("c.json"));
  coco_["images"][0]["width"] = 100;
  EXPECT_THAT(error_of("c.json", coco_.dump()), HasSubstr("annotations say 100x128"));
  coco_["annotations"][1]["bbox"] = {1, 2};
  EXPECT_THAT(error_of("c.json", coco_.dump()), HasSubstr("c.json: annotations[1]: 'bbox'"));
  for (const double id : {3e38, 1.5}) {
    coco_["categories"][0]["id"] = id;
    EXPECT_THAT(error_of("c.json", coco_.dump()),
                AllOf(HasSubstr("c.json: categories[0]"), HasSubstr("is not a whole number")));
  }
}

TEST_F(Eval, VerifyListsTheLayersAndFailsPastTheTolerance) {
  const Outcome outcome = besra("verify cells.cfg images");
  EXPECT_EQ(outcome.status, 0) << outcome.errors;
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("Conv"), HasSubstr("Every layer is within 0.001")));
  // The tuned activation is not exact.
  std::string cfg = read_text(folder_ / "cells.cfg");
  folder_.write("cells.cfg", cfg.replace(cfg.find("linear"), 6, "swish"));
  const Outcome strict = besra("verify cells.cfg --tolerance 0");
  EXPECT_EQ(strict.status, 1);
  EXPECT_THAT(strict.errors, HasSubstr("the first layer that drifts"));
}

TEST_F(Eval, ReadsCocoFilesAsLabellingToolsWriteThem) {
  coco_["categories"].push_back({{"id", 0}, {"name", "red"}});  // An empty parent.
  coco_["annotations"][0].update({{"iscrowd", nullptr}, {"area", nullptr}, {"keypoints", nullptr}});
  coco_["annotations"][1]["iscrowd"] = "0";
  folder_.write("coco.json", coco_.dump());
  const json report = json::parse(eval("coco.json").out);
  EXPECT_EQ(report["map"], 1);
  ASSERT_EQ(report["classes"].size(), 2);
  for (const json& row : report["classes"]) EXPECT_EQ(row["ap"], 1) << row;
}

TEST_F(Eval, NoOutputReplacesAnInputOrGoesUnencrypted) {
  folder_.write("coco.json", coco_.dump());
  EXPECT_THAT(eval("coco.json", "--results coco.json").errors, HasSubstr("is an input too"));
  EXPECT_THAT(besra("build cells.cfg -o cells.weights").errors, HasSubstr("is an input too"));
  EXPECT_EQ(map_of("coco.json"), 1);
  EXPECT_THAT(besra("build cells.cfg -o e --key-file ''").errors, HasSubstr("name is empty"));
  EXPECT_FALSE(fs::exists(folder_ / "e"));
}

}  // namespace
}  // namespace besra
