// An option takes effect or is refused, and a stored one can be seen and unset.

#include "cli/cells_test.hpp"

namespace besra {
namespace {

using nlohmann::json;
using test::Outcome;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class Flags : public test::CellsTest {
 protected:
  Flags() {
    Image picture(192, 128);
    test::paint_cell(picture, 0, 0, 0);
    test::paint_cell(picture, 1, 0, 0, 200);
    test::paint_cell(picture, 2, 1, 1);
    write_image(folder_ / "three.png", picture);
    for (int i = 1; i <= 5; ++i) write_picture(fmt::format("frames/{}.png", i), 0);
  }

  json found(const std::string& model, const std::string& flags = "") const {
    const Outcome outcome =
        besra(fmt::format("detect {} three.png --format jsonl {}", model, flags));
    EXPECT_EQ(outcome.status, 0) << outcome.errors;
    return each("detections", outcome).at(0);
  }
};

TEST_F(Flags, EveryAppliesToAFolderOfFrames) {
  EXPECT_THAT(each("source", besra("detect cells.cfg frames --every 2 --format jsonl")),
              ElementsAre("frames/1.png", "frames/3.png", "frames/5.png"));
}

TEST_F(Flags, DeepStreamsIntervalAppliesToFramesThatAreTracked) {
  folder_.write("ds.txt", "[property]\ncustom-network-config=cells.cfg\ninterval=2\n");
  const Outcome outcome = besra("detect ds.txt frames --track --format jsonl");
  EXPECT_THAT(each("source", outcome), ElementsAre("frames/1.png", "frames/4.png"));
  EXPECT_EQ(outcome.errors, "");
  EXPECT_EQ(each("source", besra("detect ds.txt frames --track --every 1 --format jsonl")).size(),
            5);
}

TEST_F(Flags, OneThatCannotTakeEffectIsRefused) {
  for (const char* flags : {"--live", "--recursive=always", "--decoder cpu", "--input-option a=b",
                            "--timeout 3", "--tile none --tile-overlap 0.5"}) {
    EXPECT_EQ(besra(fmt::format("detect cells.cfg a.png {}", flags)).status, 2) << flags;
  }
}

TEST_F(Flags, StoredOnesShowAndCanBeUnset) {
  ASSERT_EQ(
      besra("build cells.cfg -o e.besra --classes 1 --tile 96x64 --batch 2 --multi-label").status,
      0);
  folder_.write("c.yaml",
                "model: cells.cfg\nclasses: 1\ntile: 96x64\nbatch: 2\nmulti-label: true\n");
  const json plain = found("cells.cfg", "--multi-label");
  ASSERT_EQ(plain.size(), 3);
  for (const std::string model : {"e.besra", "c.yaml"}) {
    EXPECT_THAT(besra("inspect " + model).out,
                AllOf(HasSubstr("classes 1"), HasSubstr("tile 96x64"), HasSubstr("batch 1,2,2"),
                      HasSubstr("multi-label")));
    EXPECT_NE(found(model, "--classes all"), plain);
    EXPECT_NE(found(model, "--tile none"), plain);
    EXPECT_EQ(found(model, "--classes all --tile none"), plain);
    EXPECT_EQ(found(model, "--head darknet"), found(model));
    ASSERT_EQ(besra("build " + model + " -o again.besra --classes all --tile none").status, 0);
    EXPECT_EQ(found("again.besra"), plain);
    EXPECT_THAT(besra("inspect again.besra").out, Not(HasSubstr("tile")));
  }
  folder_.write("undo.yaml", "model: e.besra\nclasses: all\ntile: none\n");
  EXPECT_EQ(found("undo.yaml"), plain);
}

TEST_F(Flags, AnIouGivesNmsToAModelWithoutIt) {
  std::string cfg = content("cells.cfg");
  folder_.write("cells.cfg", cfg.replace(cfg.find("anchors=32"), 10, "anchors=128"));
  ASSERT_EQ(besra("build cells.cfg -o e.besra --nms none").status, 0);
  EXPECT_EQ(found("e.besra").size(), 3);
  EXPECT_EQ(found("e.besra", "--iou 0.3").size(), 2);
  EXPECT_EQ(found("e.besra", "--iou 0.3 --nms none").size(), 3);
  folder_.write("c.yaml", "model: e.besra\niou: 0.3\n");
  EXPECT_EQ(found("c.yaml").size(), 2);
}

TEST_F(Flags, EveryFormatSaysThatALimitLeftBoxesOut) {
  for (const std::string format : {"yolo", "coco"}) {
    const std::string command = "detect cells.cfg three.png --format " + format;
    EXPECT_THAT(besra(command + " --max-detections 1").errors, HasSubstr("a limit left out boxes"));
    EXPECT_EQ(besra(command).errors, "");
  }
}

TEST_F(Flags, CocoResultsHaveTheirTracks) {
  EXPECT_EQ(json::parse(besra("detect cells.cfg frames --track --format coco").out)[4]["track_id"],
            1);
}

}  // namespace
}  // namespace besra
