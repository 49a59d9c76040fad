#include <fmt/format.h>
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <set>

#include "cli/program.hpp"
#include "core/text.hpp"
#include "formats/npy/npy.hpp"
#include "support/cell_detector.hpp"

namespace besra {
namespace {

using test::Outcome;
using testing::AllOf;
using testing::HasSubstr;

class Mishaps : public test::ProgramTest {
 protected:
  /// Their results are more than a pipe holds, so the program cannot end before its reader acts.
  static constexpr int kManyPictures = 2000;

  Mishaps() {
    test::write_cell_detector(folder_);
    Image picture(96, 64);
    test::paint_cell(picture, 0, 1, 0);
    write_image(folder_ / "a.png", picture);
    fs::create_directory(folder_ / "out");
  }

  void write_many_pictures() const {
    fs::create_directory(folder_ / "many");
    for (int i = 0; i < kManyPictures; ++i)
      fs::create_hard_link(folder_ / "a.png", folder_ / fmt::format("many/{}.png", i));
  }

  std::set<fs::path> outputs() const { return {fs::directory_iterator(folder_ / "out"), {}}; }
};

TEST_F(Mishaps, AFullDiskForPrintedResultsIsAnError) {
  const Outcome outcome = besra("detect cells.cfg a.png >/dev/full");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.errors, HasSubstr("No space left"));
}

TEST_F(Mishaps, AWriteThatFailsKeepsTheOldFileAndLeavesNoOther) {
  write_npy(folder_ / "x.npy", Tensor(DType::kF32, {1, 3, 64, 96}));
  folder_.write("key", "0123456789abcdef");
  folder_.write("a.txt", "0 0.2 0.7 0.3 0.5\n");
  const std::string eval = "eval cells.cfg --annotations a.txt --images . ";
  const std::pair<std::string, std::string> commands[] = {
      {"out/m.besra", "build cells.cfg -o out/m.besra"},
      {"out/m.onnx", "export cells.cfg -o out/m.onnx"},
      {"out/m.weights", "encrypt cells.weights -o out/m.weights --key-file key"},
      {"out/0.npy", "run cells.cfg --input x.npy --output-dir out"},
      {"out/a.png", "detect cells.cfg a.png --draw out"},
      {"out/a.txt", "detect cells.cfg a.png --format yolo --output-dir out"},
      {"out/found.json", eval + "--results out/found.json"},
      {"out/plot.svg", eval + "--plot out/plot.svg"}};
  for (const auto& [name, arguments] : commands) {
    SCOPED_TRACE(arguments);
    const fs::path old = folder_.write(name, "old");
    const Outcome outcome = shell(fmt::format(
        R"(trap '' XFSZ; (ulimit -f 0; "$besra" {} --overwrite; echo "status $?") 2>&1 | cat)",
        arguments));
    EXPECT_THAT(outcome.out, AllOf(HasSubstr(name + ": cannot write"), HasSubstr("status 1")));
    EXPECT_EQ(read_text(old), "old");
    EXPECT_THAT(outputs(), testing::ElementsAre(old));
    fs::remove(old);
  }
}

TEST_F(Mishaps, APathThatTheSystemRefusesIsNamedPlainly) {
  const std::string path(300, 'x');
  folder_.write("a.txt", "0 0.2 0.7 0.3 0.5\n");
  for (const char* command :
       {"inspect cells.cfg --write-config", "eval cells.cfg --images . --annotations",
        "eval cells.cfg --annotations a.txt --images", "detect cells.cfg"}) {
    const Outcome outcome = besra(fmt::format("{} {}/a", command, path));
    EXPECT_EQ(outcome.status, 1) << command;
    EXPECT_THAT(outcome.errors, AllOf(HasSubstr(path), testing::Not(HasSubstr("filesystem error"))))
        << command;
  }
}

TEST_F(Mishaps, AClosedPipeEndsTheRunQuietly) {
  write_many_pictures();
  const Outcome outcome = shell(
      R"(env --default-signal "$besra" detect cells.cfg many --format jsonl --draw out | head -1)");
  EXPECT_EQ(nlohmann::json::parse(outcome.out)["source"], "many/0.png");
  EXPECT_EQ(outcome.errors, "");
  EXPECT_LT(outputs().size(), kManyPictures);
}

TEST_F(Mishaps, CtrlCLeavesWholeLinesAndWholeFiles) {
  write_many_pictures();
  const Outcome outcome = shell(R"(
      env --default-signal sh -c 'echo $$; exec "$besra" detect cells.cfg many --format jsonl --draw out' |
      { read -r pid; read -r first; read -r second; kill -INT "$pid"; echo "$second"; cat; })");
  for (const std::string_view line : split_lines(trim(outcome.out)))
    EXPECT_EQ(nlohmann::json::parse(line)["detections"].size(), 1);
  EXPECT_THAT(outputs().size(), AllOf(testing::Gt(0), testing::Lt(kManyPictures)));
  for (const fs::path& drawn : outputs()) EXPECT_EQ(read_image(drawn).width(), 96);
}

TEST_F(Mishaps, AStopLeavesAWholeList) {
  write_many_pictures();
  for (const char* signal : {"INT", "TERM", "HUP"}) {
    const Outcome outcome = shell(fmt::format(R"(
        env --default-signal sh -c 'echo $$; exec "$besra" detect cells.cfg many --format coco' |
        {{ read -r pid; read -r first; kill -{} "$pid"; echo "$first"; cat; }})",
                                              signal));
    EXPECT_THAT(nlohmann::json::parse(outcome.out).size(),
                AllOf(testing::Gt(0), testing::Lt(kManyPictures)));
  }
}

}  // namespace
}  // namespace besra
