// What outputs are called, and what they may replace.

#include <fstream>

#include "cli/cells_test.hpp"
#include "formats/npy/npy.hpp"

namespace besra {
namespace {

using nlohmann::json;
using test::Outcome;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

class Outputs : public test::CellsTest {
 protected:
  Outputs() {
    write_npy(folder_ / "x.npy", Tensor(DType::kF32, {1, 3, 64, 96}));
    folder_.write("key", "0123456789abcdef");
    write_picture("set/a.png", 0);
    folder_.write("set/a.txt", "0 0.2 0.7 0.3 0.5\n");
  }

  const std::string eval_ = "eval cells.cfg --annotations set --images set ";
  const std::vector<std::pair<std::string, std::string>> commands_{
      {"out/m.besra", "build cells.cfg -o out/m.besra"},
      {"out/secret.besra", "build cells.cfg -o out/secret.besra --key-file key"},
      {"out/m.onnx", "export cells.cfg -o out/m.onnx"},
      {"out/m.weights", "encrypt cells.weights -o out/m.weights --key-file key"},
      {"out/m.yaml", "inspect cells.cfg --write-config out/m.yaml"},
      {"out/0.npy", "run cells.cfg --input x.npy --output-dir out"},
      {"out/a.png", "detect cells.cfg a.png --draw out"},
      {"out/a.txt", "detect cells.cfg a.png --format yolo --output-dir out"},
      {"out/found.json", eval_ + "--results out/found.json"},
      {"out/plot.svg", eval_ + "--plot out/plot.svg"}};
};

TEST_F(Outputs, TheUsersFileIsReplacedOnlyWhenAskedAndBesrasOwnAlways) {
  for (const auto& [name, arguments] : commands_) {
    SCOPED_TRACE(arguments);
    folder_.write(name, "the user's");
    const Outcome refused = besra(arguments);
    EXPECT_EQ(refused.status, 1);
    EXPECT_EQ(refused.out, "");
    EXPECT_THAT(refused.errors, testing::AllOf(HasSubstr(name), HasSubstr("--overwrite")));
    EXPECT_EQ(content(name), "the user's");
    EXPECT_EQ(besra(arguments + " --overwrite").status, 0);
    EXPECT_NE(content(name), "the user's");
    EXPECT_EQ(besra(arguments).status, 0);
  }
  EXPECT_THAT(content("out/m.yaml"), HasSubstr("# overwrite"));
}

TEST_F(Outputs, AnOlderFileOfTheSameKindIsReplaced) {
  for (const char* command : {"build cells.cfg", "export cells.cfg"}) {
    const Outcome outcome = shell(fmt::format(
        R"(rm -f 1 2; "$besra" {0} -o 1 && cat 1 >2 && "$besra" {0} --score 0.7 -o 2 && ! cmp 1 2)",
        command));
    EXPECT_EQ(outcome.status, 0) << outcome.errors;
  }
  EXPECT_EQ(besra("build cells.cfg -o 2").status, 1);  // That is an ONNX file now.
}

TEST_F(Outputs, NothingThatTheRunReadsIsReplacedEvenWhenAsked) {
  folder_.write("names.txt", "r\ng\n");
  folder_.write("m.yaml", "model: cells.cfg\nlabels: names.txt\n");
  write_picture("names.png", 0);
  fs::create_symlink("cells.weights", folder_ / "link");
  fs::copy_file(folder_ / "x.npy", folder_ / "0.npy");
  const std::pair<std::string, std::string> commands[] = {
      {"cells.names", "build cells.cfg -o cells.names"},
      {"cells.weights", "export cells.cfg -o link"},
      {"names.txt", "build m.yaml -o names.txt"},
      {"m.yaml", "inspect m.yaml --write-config m.yaml"},
      {"key", "encrypt cells.weights -o key --key-file key"},
      {"names.txt", "detect m.yaml names.png --format yolo --output-dir ."},
      {"0.npy", "run cells.cfg --input 0.npy --output-dir ."},
      {"set/a.png", "build cells.cfg --precision int8 --calibration set -o set/a.png"},
      {"cells.weights", eval_ + "--results cells.weights"},
      {"set/a.txt", eval_ + "--results set/a.txt"},
      {"set/a.png", eval_ + "--results set/a.png"}};
  for (const auto& [name, arguments] : commands) {
    const std::string before = content(name);
    EXPECT_THAT(besra(arguments + " --overwrite").errors, HasSubstr("is an input too"))
        << arguments;
    EXPECT_EQ(content(name), before) << arguments;
  }
}

TEST_F(Outputs, LabelsThatWereCorrectedAreKeptAndNoWorkIsDoneFirst) {
  write_picture("b.png", 1);
  const std::string command = "detect cells.cfg a.png b.png --format yolo --output-dir out";
  ASSERT_EQ(besra(command).status, 0);
  std::ofstream(folder_ / "out/b.txt", std::ios::app) << "1 0.5 0.5 0.1 0.1\n";
  fs::remove(folder_ / "out/a.txt");
  EXPECT_EQ(besra(command).status, 1);
  EXPECT_THAT(files_in("out"), ElementsAre("b.txt"));
  // An empty file says that its picture shows nothing.
  folder_.write("out/b.txt", "");
  EXPECT_EQ(besra(command).status, 1);
}

TEST_F(Outputs, AConfigFileMayAllowOverwriting) {
  folder_.write("m.yaml", "model: cells.cfg\noverwrite: true\n");
  folder_.write("out/a.png", "the user's");
  EXPECT_EQ(besra("detect m.yaml a.png --draw out --overwrite=false").status, 1);
  fs::copy_file(folder_ / "m.yaml", folder_ / "download.onnx");
  EXPECT_EQ(besra("detect download.onnx a.png --draw out").status, 1);
  EXPECT_EQ(besra("detect m.yaml a.png --draw out").status, 0);
}

TEST_F(Outputs, DrawingBesideTheOriginalsCanBeRepeated) {
  const std::string original = content("set/a.png");
  for (const std::string inputs : {"set", "set", "set/*.png"}) {
    const Outcome outcome = besra("detect cells.cfg --draw set --format jsonl " + inputs);
    EXPECT_THAT(each("source", outcome), ElementsAre("set/a.png")) << outcome.errors;
    EXPECT_THAT(files_in("set"), ElementsAre("a-drawn.png", "a.png", "a.txt"));
    EXPECT_EQ(content("set/a.png"), original);
  }
}

TEST_F(Outputs, InputsThatShareAStemAreToldApartByFolderAndExtension) {
  write_picture("left/images/7.png", 0);
  write_picture("right/images/7.png", 1);
  write_picture("right/images/8.png", 2);
  write_picture("right/images/8.jpg", 1);
  write_picture("right/images/9.png", 0);
  const std::string command = "detect cells.cfg left/images right/images ";
  ASSERT_EQ(besra(command + "--format yolo --output-dir y --draw d").status, 0);
  EXPECT_THAT(files_in("y"), ElementsAre("8.jpg.txt", "8.png.txt", "9.txt", "left_images_7.txt",
                                         "right_images_7.txt"));
  EXPECT_THAT(files_in("d"),
              ElementsAre("8.jpg", "8.png", "9.png", "left_images_7.png", "right_images_7.png"));
  EXPECT_THAT(content("y/right_images_7.txt"), StartsWith("0 0.5"));
  EXPECT_THAT(content("y/8.png.txt"), StartsWith("0 0.83"));

  write_picture("right/images/009.png", 0);
  std::vector<json> ids;
  for (const json& result : json::parse(besra(command + "--format coco").out))
    ids.push_back(result["image_id"]);
  EXPECT_THAT(ids, ElementsAre("left_images_7", "right_images_7", "8.jpg", "8.png", "009", "9"));
}

TEST_F(Outputs, ANameThatIsMadeUpNeverTakesAnInputsOwn) {
  write_picture("a-2.png", 1);
  write_picture("set_a.png", 2);
  ASSERT_EQ(besra("detect cells.cfg a.png a.png a-2.png --format yolo --output-dir y").status, 0);
  EXPECT_THAT(files_in("y"), ElementsAre("a-2.txt", "a-3.txt", "a.txt"));
  EXPECT_THAT(content("y/a-2.txt"), StartsWith("0 0.5"));
  ASSERT_EQ(besra("detect cells.cfg set a.png set_a.png --format yolo --output-dir z").status, 0);
  EXPECT_EQ(files_in("z").size(), 3);
  EXPECT_THAT(content("z/set_a.txt"), StartsWith("0 0.83"));
}

}  // namespace
}  // namespace besra
