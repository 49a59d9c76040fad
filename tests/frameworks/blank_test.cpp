#include "support.hpp"

namespace besra::test {
namespace {

TEST(Blank, TfLitesPostProcessingCountsNoDetections) {
  // An SSD whose input is its scores.
  const fs::path model = source_folder() / "tests/fuzz/seeds/tflite/post-process";
  EXPECT_TRUE(all_close(run(model, {Tensor(DType::kF32, {1, 2, 1, 3})}).at(3), floats({1}, {0})));
  const Detector detector(model);
  Image picture(1, 2);
  EXPECT_TRUE(detector.detect(picture).empty());
  std::ranges::fill(picture.pixels(), 255);
  EXPECT_FALSE(detector.detect(picture).empty());
}

}  // namespace
}  // namespace besra::test
