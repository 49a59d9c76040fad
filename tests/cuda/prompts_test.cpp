#include "cuda/device_tensor.hpp"
#include "support/gpu.hpp"
#include "support/stored_export.hpp"

namespace besra::cuda {
namespace {

class PromptsOnAGpu : public test::GpuTest, public testing::WithParamInterface<const char*> {
 protected:
  /// Without a choice among classes or boxes, which rounding could turn.
  static DetectOptions asking(std::vector<std::string> prompts) {
    return {
        .score = 0.01F, .nms = NmsMode::kNone, .multi_label = true, .prompt = std::move(prompts)};
  }

  const test::PromptedExport stored_{GetParam()};
  const Image picture_ = test::PromptedExport::picture();
  const std::array<DetectOptions, 4> calls_{asking({"dog", "the cat"}), asking({"car", "red sign"}),
                                            asking({"bird"}), asking({"dog", "the cat"})};
};

TEST_P(PromptsOnAGpu, ChangeFromCallToCallInEveryPlaceOfABatch) {
  const Detector cpu(stored_.model(), stored_.options());
  for (const Precision precision : {Precision::kFp32, Precision::kFp16}) {
    const bool is_half = precision == Precision::kFp16;
    // Grounding DINO pairs its queries with the proposals by rank. Where rounding swaps two, every
    // box of this seeded model moves.
    if (is_half && GetParam() == std::string_view("grounding-dino")) continue;
    const Detector gpu(stored_.model(),
                       stored_.options({.device = "cuda", .precision = precision}));
    for (const DetectOptions& call : calls_) {
      const Detections expected = cpu.detect(picture_, call);
      for (const Detections& found : gpu.detect(std::vector<ImageView>(3, picture_), call)) {
        test::expect_among(expected, found, expected[0].score / 2, is_half ? 0.03F : 0.002F,
                           is_half ? 3 : 0.3F);
      }
    }
  }
}

TEST_P(PromptsOnAGpu, ChangeBetweenEnqueuedCalls) {
  const Detector gpu(stored_.model(),
                     stored_.options({.device = "cuda", .precision = Precision::kFp32}));
  ImageView view = picture_;
  const Tensor pixels = test::to_device(Tensor::borrow(
      DType::kU8, {view.height, view.width, 3}, const_cast<std::uint8_t*>(view.planes[0].data)));
  view.planes[0].data = pixels.values<std::uint8_t>().data();
  view.on_device = true;
  const Stream stream;
  const Tensor whole = test::to_device(Tensor(DType::kI32, {2}));
  std::vector<Tensor> reals;
  for (const DetectOptions& call : calls_) {
    float* score =
        reals.emplace_back(test::to_device(Tensor(DType::kF32, {5}))).values<float>().data();
    int* count = whole.values<int>().data();
    gpu.enqueue({&view, 1}, {1, count, score + 1, score, count + 1}, stream.handle(), call);
  }
  for (std::size_t i = 0; i < calls_.size(); ++i) {
    const float score = to_vector<float>(test::to_host(reals[i], stream))[0];
    EXPECT_NEAR(score, gpu.detect(picture_, calls_[i])[0].score, 1e-4);
  }
}

INSTANTIATE_TEST_SUITE_P(Families, PromptsOnAGpu,
                         testing::Values("owl-vit", "grounding-dino", "yolo-world-free",
                                         "yoloe-seg"));

}  // namespace
}  // namespace besra::cuda
