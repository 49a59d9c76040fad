// ONNX Runtime and OpenVINO as back ends.
#include "backends/delegate/other_runtime.hpp"
#include "besra/detector.hpp"
#include "besra/log.hpp"
#include "besra/session.hpp"
#include "formats/onnx/onnx.hpp"
#include "network/builder.hpp"
#include "support/cell_detector.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

using test::fails_with;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;

class OtherRuntimes : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    try {
      OtherRuntime(options_).describe();
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  fs::path write_layer(const std::string& type, const Shape& in, const Shape& out) const {
    NetworkBuilder b;
    b.output(b.add(type, {b.input({"x", DType::kF32, in})}), {"y", DType::kF32, out});
    return folder_.write("m.onnx", write_onnx(std::move(b).finish()));
  }

  test::TempFolder folder_;
  const Options options_{.backend = GetParam()};
};

TEST_P(OtherRuntimes, FindWhatBesraFindsInADarknetModel) {
  const fs::path model = test::write_cell_detector(folder_);
  Image picture(201, 150);
  test::paint_cell(picture, 0, 0, 0);
  test::paint_cell(picture, 2, 1, 1, 230);
  const Detections expected = Detector(model).detect(picture);
  ASSERT_EQ(expected.size(), 2);
  const Detector detector = Detector(model, options_).clone();
  const Detections found = detector.detect(picture);
  ASSERT_EQ(found.size(), 2);
  for (std::size_t i = 0; i < 2; ++i) {
    EXPECT_EQ(found[i].label, expected[i].label);
    EXPECT_NEAR(found[i].score, expected[i].score, 1e-4);
    EXPECT_NEAR(found[i].box.x2, expected[i].box.x2, 1e-2);
  }
  EXPECT_EQ(detector.detect(picture, {.classes = std::vector{1}}).size(), 1);
}

TEST_P(OtherRuntimes, RunASessionAtAnyShape) {
  const Session session(write_layer("Neg", {-1}, {-1}), options_);
  for (const int64_t size : {3, 5}) {
    const Tensor x = make_vector(std::vector<float>(size, 2));
    EXPECT_EQ(to_vector<float>(session.run({&x, 1})[0]), std::vector<float>(size, -2));
  }
}

TEST_P(OtherRuntimes, NameTheDevicesThatTheyHave) {
  const fs::path model = write_layer("Neg", {1}, {1});
  EXPECT_NO_THROW(Session(model, {.backend = GetParam() + ": Cpu"}));
  EXPECT_THAT([&] { Session(model, {.backend = GetParam() + ":abacus"}); }, fails_with("'abacus'"));
}

TEST_P(OtherRuntimes, TakeOptionsWithOrWithoutADevice) {
  const fs::path model = write_layer("Neg", {1}, {1});
  const std::string option =
      GetParam() == "openvino" ? ",NUM_STREAMS=1" : ",session.intra_op.allow_spinning=0";
  for (const char* device : {"", ":CPU"}) {
    EXPECT_NO_THROW(Session(model, {.backend = GetParam() + device + option}));
  }
}

TEST_P(OtherRuntimes, SayWhatTheyCannotRun) {
  const fs::path model = write_layer("Levitate", {1}, {1});
  EXPECT_THAT([&] { Session(model, options_); }, fails_with("Levitate"));
}

INSTANTIATE_TEST_SUITE_P(Each, OtherRuntimes, testing::Values("onnxruntime", "openvino"),
                         [](const auto& tested) { return tested.param; });

class AutomaticChoice : public OtherRuntimes {
 protected:
  AutomaticChoice() {
    set_log_callback([this](LogLevel, std::string_view message) { log_ += message; });
  }
  ~AutomaticChoice() override { set_log_callback({}); }

  std::string log_;
};

TEST_P(AutomaticChoice, HandsOverOnlyWhatBesraLacksAndSaysSo) {
  const Tensor x = make_tensor<float>({2, 2}, {1, 2, 3, 4});
  Session(write_layer("Neg", {2, 2}, {2, 2}), {.backend = "auto"}).run({&x, 1});
  EXPECT_EQ(log_, "");

  const fs::path model = write_layer("Det", {2, 2}, {});
  EXPECT_THAT([&] { Session{model}; }, fails_with("--backend auto"));
  EXPECT_THAT(to_vector<float>(Session(model, {.backend = "auto"}).run({&x, 1})[0]),
              ElementsAre(FloatNear(-2, 1e-5F)));
  EXPECT_THAT(log_, HasSubstr("runs on ONNX Runtime"));
}

INSTANTIATE_TEST_SUITE_P(With, AutomaticChoice, testing::Values("onnxruntime"));

}  // namespace
}  // namespace besra
