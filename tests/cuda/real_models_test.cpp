// Trained models on photos: FP16 on the GPU against FP32 on the CPU.
#include "besra/besra.hpp"
#include "besra/image.hpp"
#include "cuda/warnings.hpp"
#include "detect/overlap.hpp"
#include "image/folder.hpp"
#include "support/files.hpp"
#include "support/gpu.hpp"
#include "support/seeded_detr.hpp"
#include "support/tensors.hpp"

namespace besra::cuda {
namespace {

constexpr float kScore = 0.25F;

struct Tolerance {
  float score_error = 0.02F;
  float least_iou = 0.95F;
};

struct RealModel {
  std::string name;
  std::string file;
  Tolerance tolerance;
};
std::ostream& operator<<(std::ostream& stream, const RealModel& model) {
  return stream << model.name;
}

Outline outline_of(const Box& box) { return {box.x1, box.y1, box.x2, box.y2}; }

/// Each clear detection must be among the other device's candidates. Those are taken before NMS,
/// since the least difference may make NMS keep another of two neighbours.
int expect_among(const Detections& kept, const Detections& candidates, Tolerance tolerance) {
  for (const Detection& found : kept) {
    bool matched = false;
    std::string near;
    for (const Detection& other : candidates) {
      const float iou = upright_iou(outline_of(other.box), outline_of(found.box), 1.0F, 1.0F);
      if (other.class_id != found.class_id || iou < 0.5F) continue;
      matched |= std::abs(other.score - found.score) <= tolerance.score_error &&
                 iou >= tolerance.least_iou;
      near += fmt::format("\n  near it: {} at an IoU of {}", other.score, iou);
    }
    EXPECT_TRUE(matched) << found.label << ' ' << found.score << " at " << found.box.x1 << ','
                         << found.box.y1 << near;
  }
  return static_cast<int>(kept.size());
}

class RealModels : public test::GpuTest, public testing::WithParamInterface<RealModel> {};

TEST_P(RealModels, FindTheSameAsTheCpuAloneAndInAMixedBatch) {
  BESRA_SKIP_WITHOUT_SHARED();
  const fs::path model = test::shared_folder() / "data/models" / GetParam().file;
  const Detector cpu(model);
  const test::Warnings warnings;
  const Detector gpu(model, {.device = "cuda"});
  std::vector<Image> images;
  for (const fs::path& path : list_images(test::shared_folder() / "data/photos"))
    images.push_back(read_image(path));
  const std::vector<ImageView> views(images.begin(), images.end());
  const DetectOptions kept{.score = kScore};
  const DetectOptions all{
      .score = kScore / 2, .max_detections = 0, .nms = NmsMode::kNone, .multi_label = true};

  const std::vector<Detections> batch = gpu.detect(views, kept);
  const std::vector<Detections> batch_candidates = gpu.detect(views, all);
  int on_cpu = 0;
  int alone = 0;
  int in_batch = 0;
  for (std::size_t i = 0; i < views.size(); ++i) {
    SCOPED_TRACE(i);
    const Detections expected = cpu.detect(views[i], kept);
    const Detections candidates = cpu.detect(views[i], all);
    on_cpu += expect_among(expected, gpu.detect(views[i], all), GetParam().tolerance);
    expect_among(expected, batch_candidates[i], GetParam().tolerance);
    alone += expect_among(gpu.detect(views[i], kept), candidates, GetParam().tolerance);
    in_batch += expect_among(batch[i], candidates, GetParam().tolerance);
  }
  RecordProperty("detections", fmt::format("CPU {}, alone {}, batch {}", on_cpu, alone, in_batch));
  EXPECT_THAT(warnings.all(), testing::IsEmpty());
  EXPECT_GT(on_cpu, 0);
  const int margin = 1 + on_cpu / 20;
  EXPECT_NEAR(alone, on_cpu, margin);
  EXPECT_NEAR(in_batch, on_cpu, margin);
}

using SeededDetr = test::GpuTest;

TEST_F(SeededDetr, GivesTheCpusBoxesAloneAndInAMixedBatch) {
  const test::TempFolder folder;
  test::write_seeded_detr(folder.path(), test::kDetrResNet50, 1);
  std::vector<Image> images;
  for (const Size size : {Size{640, 480}, {320, 240}, {300, 300}}) {
    const Tensor noise = test::random_tensor({size.height, size.width, 3}, size.width, 0, 255);
    std::ranges::copy(noise.values<float>(),
                      images.emplace_back(size.width, size.height).pixels().begin());
  }
  const std::vector<ImageView> views(images.begin(), images.end());
  const DetectOptions all{.score = 0, .multi_label = true};
  const test::Warnings warnings;
  const Detector gpu(folder.path(), {.device = "cuda"});
  const std::vector<Detections> batch = gpu.detect(views, all);
  const std::vector<Detections> expected = Detector(folder.path()).detect(views, all);
  for (std::size_t i = 0; i < views.size(); ++i) {
    ASSERT_GE(expected[i].size(), 100);
    for (const Detections& found : {gpu.detect(views[i], all), batch[i]}) {
      EXPECT_EQ(found.size(), expected[i].size());
      expect_among(found, expected[i], {});
    }
  }
  EXPECT_THAT(warnings.all(), testing::IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(
    Shared, RealModels,
    testing::Values(
        RealModel{"yolo_fastest", "yolo-fastest-1.1/yolo-fastest-1.1.cfg"},
        RealModel{"yolox_nano", "yolox-nano/yolox_nano.onnx"},
        RealModel{"yolov5n", "yolov5n-fp16/yolov5n.onnx"},
        RealModel{"yunet", "yunet-n/yunet_n_640_640.onnx"},
        RealModel{"qr_ssd", "wechat-qr-ssd/detect.prototxt"},
        RealModel{"face_ssd", "opencv-face-ssd/opencv_face_detector_uint8.pb"},
        RealModel{"yolo26n_obb", "yolo26n-obb/yolo26n-obb_int8.tflite"},
        // Noise of one level in a photo moves this one's own results by 0.064 and to 0.836.
        RealModel{"yolov8n_int8", "yolov8n-int8/yolov8n_int8.onnx", {0.1F, 0.8F}}),
    testing::PrintToStringParamName());

}  // namespace
}  // namespace besra::cuda
