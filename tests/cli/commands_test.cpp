#include <nlohmann/json.hpp>

#include "cli/cells_test.hpp"
#include "core/text.hpp"
#include "formats/npy/npy.hpp"
#include "formats/onnx/onnx.hpp"
#include "network/builder.hpp"
#include "support/cell_detector.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

using nlohmann::json;
using test::Outcome;
using testing::AllOf;
using testing::HasSubstr;

using Commands = test::CellsTest;

TEST_F(Commands, WrongUsageExitsWithTwo) {
  for (const char* arguments :
       {"", "fly", "detect cells.cfg", "detect cells.cfg a.png --score 2",
        "detect cells.cfg a.png --size 3xx", "detect cells.cfg a.png --device tpu",
        "detect cells.cfg a.png --classes 7", "detect cells.cfg a.png --format xml",
        "detect cells.cfg a.png --std 0", "detect cells.cfg a.png --top-k -1"}) {
    const Outcome outcome = besra(arguments);
    EXPECT_EQ(outcome.status, 2) << arguments;
    EXPECT_EQ(outcome.out, "") << arguments;
    EXPECT_NE(outcome.errors, "") << arguments;
  }
  EXPECT_EQ(besra("--help").status, 0);
  EXPECT_THAT(besra("--version").out, testing::StartsWith("besra "));
}

TEST_F(Commands, JsonLinesFollowTheContract) {
  const Outcome outcome = besra("detect cells.cfg a.png --format jsonl");
  ASSERT_EQ(outcome.status, 0) << outcome.errors;
  json record = json::parse(outcome.out);
  EXPECT_NEAR(record["detections"][0]["score"].get<double>(), 1 / (1 + std::exp(-4)), 1e-4);
  record["detections"][0].erase("score");
  EXPECT_EQ(record, json::parse(R"({"source": "a.png", "width": 192, "height": 128, "detections":
      [{"class_id": 0, "label": "red", "box": [0, 64, 64, 128]}]})"));
}

TEST_F(Commands, ABadImageFailsAloneAndTheRestKeepTheirOrder) {
  for (int i = 0; i < 3; ++i) write_picture(fmt::format("set/{}.PNG", i), i);
  folder_.write("set/1b.jpg", "not a picture");
  folder_.write("set/notes.txt", "passed over");
  const Outcome outcome = besra("detect cells.cfg set missing.png --format jsonl --batch 2");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.errors, AllOf(HasSubstr("1b.jpg"), HasSubstr("missing.png")));
  const std::vector<std::string_view> lines = split_lines(outcome.out);
  ASSERT_EQ(lines.size(), 3);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(json::parse(lines[i])["detections"][0]["box"][0], 64 * i);
}

TEST_F(Commands, PathsMayHoldAnyCharacters) {
  test::write_cell_detector(folder_, "模型 é/cells");
  write_picture("模型 é/\"图\".png", 1);
  write_picture("模型 é/\xff.png", 1);
  const Outcome outcome =
      besra("detect '模型 é/cells.cfg' '模型 é' --format jsonl --draw '模型 é/画'");
  ASSERT_EQ(outcome.status, 0) << outcome.errors;
  const std::vector<std::string_view> lines = split_lines(outcome.out);
  ASSERT_EQ(lines.size(), 2);
  EXPECT_EQ(json::parse(lines[0])["source"], "模型 é/\"图\".png");
  EXPECT_EQ(json::parse(lines[1])["source"], "模型 é/\uFFFD.png");
  EXPECT_EQ(read_image(folder_ / "模型 é/画/\"图\".png").width(), 192);
}

TEST_F(Commands, WritesCocoAndYoloResults) {
  write_picture("000042.png", 1);
  const json results = json::parse(besra("detect cells.cfg 000042.png a.png --format coco").out);
  ASSERT_EQ(results.size(), 2);
  EXPECT_EQ(results[0]["image_id"], 42);
  EXPECT_EQ(results[0]["bbox"], json({64, 64, 64, 64}));
  EXPECT_EQ(json::parse(besra("detect cells.cfg a.png --format coco --score 1").out),
            json::array());

  ASSERT_EQ(besra("detect cells.cfg a.png --format yolo --output-dir out").status, 0);
  EXPECT_THAT(read_text(folder_ / "out/a.txt"),
              testing::StartsWith("0 0.166667 0.750000 0.333333 0.500000 0.98"));
}

TEST_F(Commands, ALabelCannotSteerTheTerminal) {
  folder_.write("odd.txt", "a\x1b[2Jb\ngreen\n");
  EXPECT_THAT(besra("detect cells.cfg a.png --labels odd.txt").out, HasSubstr("a\\x1b[2Jb"));
}

TEST_F(Commands, RunWritesTheOutputsInOrder) {
  write_npy(folder_ / "x.npy", Tensor(DType::kF32, {1, 3, 64, 96}));
  ASSERT_EQ(besra("run cells.cfg --input x.npy --output-dir out").status, 0);
  const Tensor output = read_npy(folder_ / "out/0.npy");
  EXPECT_THAT(output.shape(), testing::ElementsAre(1, 7, 2, 3));
  EXPECT_EQ(output.values<float>()[4 * 6], -4);

  write_npy(folder_ / "x.npy", Tensor(DType::kF32, {1, 64, 96, 3}));
  EXPECT_EQ(besra("run cells.cfg --input x.npy --output-dir out").status, 1);
  EXPECT_EQ(besra("run cells.cfg --input nobody=x.npy --output-dir out").status, 2);
}

TEST_F(Commands, AModelWhoseHeadCannotBeToldStillRuns) {
  NetworkBuilder net;
  const Shape shape{1, 3, 8, 8};
  net.output(net.add("Neg", {net.input({"x", DType::kF32, shape})}), {"y", DType::kF32, shape});
  folder_.write("odd.onnx", write_onnx(std::move(net).finish()));
  const Outcome refused = besra("detect odd.onnx a.png");
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.errors,
              AllOf(HasSubstr("y f32[1,3,8,8]"), HasSubstr("--head"), HasSubstr("besra run")));

  const Tensor input = test::random_tensor(shape, 1, 1, 2);
  write_npy(folder_ / "x.npy", input);
  ASSERT_EQ(besra("run --input x.npy odd.onnx --output-dir out").status, 0);
  EXPECT_EQ(read_npy(folder_ / "out/0.npy").values<float>()[100], -input.values<float>()[100]);
}

TEST_F(Commands, InspectSaysWhatWasFound) {
  EXPECT_THAT(besra("inspect cells.cfg").out,
              AllOf(HasSubstr("Darknet"), HasSubstr("96x64, stretch"), HasSubstr("2 classes"),
                    HasSubstr("red, green"), HasSubstr("GFLOPs"), HasSubstr("--device cpu")));
}

TEST_F(Commands, InspectPrintsTheOptimisedGraph) {
  EXPECT_THAT(besra("inspect cells.cfg --graph").out,
              AllOf(HasSubstr("As a detector"), HasSubstr("f32[1,64,96,3]"), HasSubstr(" = Conv("),
                    HasSubstr("\noutputs %")));
}

TEST_F(Commands, BenchReportsMediansAndLayers) {
  const json report =
      json::parse(besra("bench cells.cfg --image a.png --runs 2 --profile --format json").out);
  EXPECT_GT(report["network_ms"], 0);
  EXPECT_GT(report["end_to_end_ms"], 0);
  EXPECT_GE(report["layers"].size(), 2);
}

TEST(Npy, ReadsFortranOrderAndBigEndianAndRefusesAShortFile) {
  const test::TempFolder folder;
  const std::string header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n";
  const std::string file = std::string("\x93NUMPY\1\0", 8) + static_cast<char>(header.size()) +
                           '\0' + header + std::string("\0\1\0\4\0\2\0\5\0\3\1\0", 12);
  EXPECT_TRUE(test::all_close(read_npy(folder.write("a.npy", file)),
                              make_tensor<std::int16_t>({2, 3}, {1, 2, 3, 4, 5, 256})));
  EXPECT_THAT([&] { read_npy(folder.write("b.npy", file.substr(0, file.size() - 1))); },
              test::fails_with("b.npy: i16[2,3] needs 12 bytes of data, but there are 11"));
}

}  // namespace
}  // namespace besra
