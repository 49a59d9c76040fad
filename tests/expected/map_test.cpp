// Real models on labelled COCO images: deploying them must not cost accuracy.

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "besra/engine.hpp"
#include "core/text.hpp"
#include "eval/evaluate.hpp"
#include "support/files.hpp"

namespace besra {
namespace {

struct CocoModel {
  std::string name;
  double tolerance = 0.002;
  double gpu_tolerance = 0.003;
};

class MeanAveragePrecision : public testing::TestWithParam<CocoModel> {
 protected:
  void SetUp() override {
    BESRA_SKIP_WITHOUT_SHARED();
    expected_ = nlohmann::json::parse(read_text(data_ / "expected" / (GetParam().name + ".json")));
    model_ = data_ / "models" / GetParam().name / expected_["files"]["model"].get<std::string>();
  }

  double measure(const std::string& device) const {
    const EvalJob job{data_ / "coco/instances_val2017.json", data_ / "coco/val2017"};
    const Evaluation evaluation = evaluate(Detector(model_, {.device = device}), job);
    const double map = evaluation.tasks.at(0).figures.at(0).value.value_or(0);
    RecordProperty(device, fmt::format("{:.4f}", map));
    return map;
  }

  fs::path data_ = test::shared_folder() / "data";
  nlohmann::json expected_;
  fs::path model_;
};

TEST_P(MeanAveragePrecision, IsThatOfAnotherEngine) {
  EXPECT_NEAR(measure("cpu"), expected_["coco"]["mAP50_95"].get<double>(), GetParam().tolerance);
}

TEST_P(MeanAveragePrecision, SurvivesFp16OnAGpu) {
  const Compatibility gpu = check_compatibility(model_, {.device = "cuda"});
  if (!gpu.runs) GTEST_SKIP() << gpu.reason;
  EXPECT_NEAR(measure("cuda"), measure("cpu"), GetParam().gpu_tolerance);
}

INSTANTIATE_TEST_SUITE_P(Coco, MeanAveragePrecision,
                         testing::Values(CocoModel{"yolo-fastest-1.1"}, CocoModel{"yolox-nano"},
                                         CocoModel{"yolov5n-fp16"},
                                         // It moves this far with the rounding of its pixels.
                                         CocoModel{"yolov8n-int8", 0.015, 0.015}),
                         [](const auto& row) {
                           std::string name = row.param.name;
                           std::erase_if(name, [](unsigned char c) { return !std::isalnum(c); });
                           return name;
                         });

}  // namespace
}  // namespace besra
