// Which inputs `detect` takes, in what order, and what it calls them.

#include "cli/cells_test.hpp"

namespace besra {
namespace {

using test::Outcome;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

using Inputs = test::CellsTest;

TEST_F(Inputs, AFolderGoesInNaturalOrder) {
  for (const char* name : {"f10", "f2", "f1", "f009", "e", "f1-b", "f100000000000000000000"})
    write_picture(fmt::format("d/{}.png", name), 0);
  EXPECT_THAT(each("source", besra("detect cells.cfg d --format jsonl")),
              ElementsAre("d/e.png", "d/f1.png", "d/f1-b.png", "d/f2.png", "d/f009.png",
                          "d/f10.png", "d/f100000000000000000000.png"));
}

TEST_F(Inputs, TimesGoByTheirFractions) {
  const std::vector<std::string> names{"9.75",         "10",     "10.05",   "10.125",
                                       "10.5",         "cam1.9", "cam1.10", "t1700000000.25",
                                       "t1700000000.5"};
  std::vector<std::string> expected;
  for (const std::string& name : names)
    write_picture(expected.emplace_back("d/" + name + ".png"), 0);
  EXPECT_THAT(each("source", besra("detect cells.cfg d --format jsonl")),
              testing::ElementsAreArray(expected));
}

TEST_F(Inputs, WhatAFolderHoldsIsTakenOrNamed) {
  for (const char* name : {"a.png", "no-extension", "b.png.bak", ".hidden.png", "day2/c.png"})
    write_picture(fs::path("d") / name, 0);
  folder_.write("d/scan.pdf", "%PDF");
  folder_.write("d/raw.NEF", std::string("II*\0", 4));
  folder_.write("d/a.txt", "0 0.5 0.5 0.1 0.1");
  folder_.write("d/.DS_Store", "x");
  const Outcome outcome = besra("detect cells.cfg d --format jsonl");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(each("source", outcome), ElementsAre("d/a.png", "d/b.png.bak", "d/no-extension"));
  EXPECT_THAT(outcome.errors,
              AllOf(HasSubstr("--recursive: day2"), HasSubstr("raw.NEF"), HasSubstr("scan.pdf"),
                    HasSubstr(".hidden.png"), Not(HasSubstr("a.txt")), Not(HasSubstr("DS_Store"))));
}

TEST_F(Inputs, RecursiveOutputsMirrorTheTree) {
  for (const char* name : {"d/1.png", "d/day2/1.png", "d/day10/cam/1.png"}) write_picture(name, 0);
  fs::create_directory_symlink("..", folder_ / "d/day2/up");
  for (int run = 0; run < 2; ++run) {
    const Outcome outcome = besra("detect cells.cfg d --recursive --draw d/out --format jsonl");
    EXPECT_THAT(each("source", outcome),
                ElementsAre("d/1.png", "d/day2/1.png", "d/day10/cam/1.png"));
    EXPECT_THAT(files_in("d/out"), ElementsAre("1.png", "day10/cam/1.png", "day2/1.png"));
  }
}

TEST_F(Inputs, EachFolderIsTrackedApart) {
  write_picture("d/one/1.png", 0);
  write_picture("d/two/1.png", 2);
  for (const std::string inputs : {"d --recursive", "d/one d/two"}) {
    const auto found =
        each("detections", besra("detect cells.cfg --track --format jsonl " + inputs));
    ASSERT_EQ(found.size(), 2);
    EXPECT_EQ(found[1][0]["track_id"], 1);
  }
}

/// PPM files may follow each other in one file, and may be deep. The picture is red in one cell.
std::string ppm(int column, int level = 255, int most = 255) {
  std::string text = fmt::format("P3 3 2 {}\n0 0 0 0 0 0 0 0 0\n", most);
  for (int x = 0; x < 3; ++x) text += fmt::format("{} 0 0\n", x == column ? level : 0);
  return text;
}

TEST_F(Inputs, EveryPageHasARecordAndItsOwnOutputs) {
  folder_.write("scan.ppm", ppm(0) + ppm(1) + ppm(2));
  const Outcome outcome =
      besra("detect cells.cfg scan.ppm a.png --format jsonl --batch 2 --draw out");
  EXPECT_EQ(outcome.errors, "");
  EXPECT_THAT(each("page", outcome), ElementsAre(1, 2, 3, nullptr));
  EXPECT_EQ(each("detections", outcome).at(2)[0]["box"][0], 2);
  EXPECT_THAT(files_in("out"),
              ElementsAre("a.png", "scan.page1.png", "scan.page2.png", "scan.page3.png"));
  EXPECT_THAT(each("page", besra("detect cells.cfg scan.ppm --format jsonl --every 2")),
              ElementsAre(1, 3));
  folder_.write("labels/scan.page3.txt", "the user's");
  EXPECT_EQ(besra("detect cells.cfg scan.ppm --format yolo --output-dir labels").status, 1);
  EXPECT_THAT(files_in("labels"), ElementsAre("scan.page3.txt"));
}

TEST_F(Inputs, LevelsApplyAndAreStored) {
  folder_.write("dim.ppm", ppm(1, 300, 4095));
  const auto count = [&](const std::string& model) {
    return each("detections", besra("detect " + model + " dim.ppm --format jsonl")).at(0).size();
  };
  EXPECT_EQ(count("cells.cfg"), 0);
  EXPECT_GT(count("cells.cfg --levels 0,300"), 0);
  for (const std::string command : {"build", "export"}) {
    ASSERT_EQ(besra(fmt::format("{0} cells.cfg -o {0} --levels 0,300", command)).status, 0);
    EXPECT_THAT(besra("inspect " + command).out, HasSubstr("levels 0,300"));
    EXPECT_GT(count(command), 0);
    EXPECT_EQ(count(command + " --levels auto"), 0);
  }
}

TEST_F(Inputs, CanBeNamedUnlessAFileHasThatName) {
  write_picture("x=a.png", 1);
  write_picture("d/1.png", 1);
  const Outcome outcome =
      besra("detect cells.cfg door=a.png x=a.png yard=d --format jsonl --draw out");
  EXPECT_THAT(each("source", outcome), ElementsAre("door", "x=a.png", "yard/1.png"));
  EXPECT_THAT(files_in("out"), ElementsAre("door.png", "x=a.png", "yard/1.png"));
  EXPECT_EQ(besra("detect cells.cfg door=a.png door=d").status, 2);
}

TEST_F(Inputs, AUrlInTheWrongPlaceShowsNoSecret) {
  for (const char* arguments :
       {"detect URL cells.cfg", "inspect URL", "inspect cells.cfg URL", "serve URL",
        "serve cam=URL", "verify cells.cfg URL", "bench cells.cfg --image URL",
        "detect cells.cfg a.png --score=URL", "detect cells.cfg a.png --labels URL",
        "eval cells.cfg --annotations URL --images .", "URL"}) {
    for (const char* url :
         {"rtsp://admin:hun ter2@127.0.0.1:1/s", "http://127.0.0.1:1/hunter2?k=hunter2",
          "admin:hunter2@127.0.0.1:1/s"}) {
      std::string words = arguments;
      const Outcome outcome = besra(words.replace(words.find("URL"), 3, fmt::format("'{}'", url)));
      EXPECT_NE(outcome.status, 0) << words;
      EXPECT_THAT(outcome.out + outcome.errors,
                  AllOf(HasSubstr("127.0.0.1"), Not(HasSubstr("ter2"))))
          << words;
    }
  }
}

TEST_F(Inputs, AUrlIsNoOutput) {
  for (const char* command : {"detect cells.cfg a.png --draw", "build cells.cfg -o"}) {
    const Outcome outcome = besra(fmt::format("{} rtsp://admin:hunter2@127.0.0.1:1/s", command));
    EXPECT_THAT(outcome.errors, HasSubstr("rtsp://127.0.0.1:1/s: is a URL"));
    EXPECT_FALSE(fs::exists(folder_ / "rtsp:"));
  }
}

TEST_F(Inputs, ADamagedTextModelIsCalledThat) {
  const std::string cfg = content("cells.cfg");
  const std::string prototxt = "name: \"n\"\nlayer {\n  type: \"Input\"\n}\n";
  const std::string zeros(4096, '\0');
  const std::tuple<const char*, std::string, const char*> cases[] = {
      {"m", cfg.substr(0, 30) + zeros + cfg.substr(30), "Darknet cfg is damaged"},
      {"m", '\n' + cfg + '\x01', "Darknet cfg is damaged"},
      {"m", zeros + '\n' + cfg, "line 1: this Darknet cfg is damaged"},
      {"m", '\x08' + cfg.substr(1), "line 1: this Darknet cfg is damaged"},
      {"m", "\x08\n" + prototxt, "line 1: this Caffe prototxt is damaged"},
      {"m.cfg", zeros, "Darknet cfg is damaged"},
      {"m.cfg", "\x93\x01\xf7 noise", "Darknet cfg is damaged"},
      {"m.cfg", "width=96\n", "Darknet cfg is damaged"},
      {"m", prototxt + zeros, "line 5: this Caffe prototxt is damaged"},
      {"m.prototxt", "name: \"n\"\nlay", "Caffe prototxt is damaged"}};
  for (const auto& [name, text, cause] : cases) {
    folder_.write(name, text);
    for (const char* weights : {"", "--weights cells.weights"}) {
      const Outcome outcome = besra(fmt::format("detect {} a.png {}", name, weights));
      EXPECT_EQ(outcome.status, 1) << cause;
      EXPECT_THAT(outcome.errors, AllOf(HasSubstr(name), HasSubstr(cause)));
    }
  }
}

}  // namespace
}  // namespace besra
