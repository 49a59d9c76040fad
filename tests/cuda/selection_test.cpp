// Heads that rescore their candidates, or go by the source's pixels, give the same on a GPU.
#include "besra/besra.hpp"
#include "formats/engine/engine.hpp"
#include "support/crowd_detector.hpp"
#include "support/gpu.hpp"
#include "support/tensors.hpp"

namespace besra::cuda {
namespace {

class Selections : public test::GpuTest {
 protected:
  static void expect_as_on_the_cpu(const std::function<void(Head&)>& change) {
    const test::TempFolder folder;
    const fs::path cfg = test::write_crowd_detector(folder);
    Engine engine = read_engine(copy_of(build_engine(cfg, {.backend = "reference"})));
    change(engine.model.head);
    const fs::path file = folder / "e.besra";
    write_file(file, encode_engine(engine));

    const Image picture = test::noise_picture(32, 16);
    const std::vector<float> expected = test::numbers_of(Detector(file).detect(picture));
    ASSERT_NE(expected, test::numbers_of(Detector(cfg).detect(picture)));
    const std::vector<ImageView> batch(3, picture);
    for (const Detections& found :
         Detector(file, {.device = "cuda", .precision = Precision::kFp32}).detect(batch)) {
      EXPECT_THAT(test::numbers_of(found), testing::Pointwise(testing::FloatNear(0.02F), expected));
    }
  }
};

TEST_F(Selections, MatrixNms) {
  expect_as_on_the_cpu([](Head& head) { head.defaults.matrix = {.gaussian = true}; });
}

TEST_F(Selections, CalibratedScores) {
  expect_as_on_the_cpu([](Head& head) {
    head.score_calibration = {.curves = {{{0.9F, 2, 1}}, std::nullopt, {{1, 1.5F, 0.5F}}}};
  });
}

TEST_F(Selections, TheLastPixelOfTheSource) {
  expect_as_on_the_cpu([](Head& head) { head.defaults.overlap = Overlap::kIouInclusiveInSource; });
}

}  // namespace
}  // namespace besra::cuda
