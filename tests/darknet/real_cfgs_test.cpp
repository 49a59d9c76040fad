// The published architectures, with seeded weights, at a reduced size.

#include "core/text.hpp"
#include "model_files.hpp"

namespace besra::test {
namespace {

class RealCfg : public ModelFiles, public testing::WithParamInterface<const char*> {};

/// Hidden layers get an eighth of their filters, or the plain kernels would take minutes.
std::string narrowed(const std::string& cfg) {
  std::string result;
  for (const std::string_view line : split_lines(cfg)) {
    const std::size_t equals = line.find('=');
    const std::string_view key = trim(line.substr(0, equals));
    const int count =
        key == "filters" || key == "groups" ? std::stoi(std::string(line.substr(equals + 1))) : 1;
    // No head has a multiple of 8 filters.
    result += count % 8 == 0 ? fmt::format("{}={}", key, count / 8) : std::string(line);
    result += '\n';
  }
  return result;
}

TEST_P(RealCfg, TheTunedPathAgreesWithTheReference) {
  BESRA_SKIP_WITHOUT_SHARED();
  const std::string cfg =
      narrowed(read_text(shared_folder() / "data/darknet-cfg" / fmt::format("{}.cfg", GetParam())));
  const fs::path model = write(cfg, seeded_weights(cfg, 1));
  const std::vector inputs{random_tensor({1, 3, 64, 128}, 2, 0, 1)};
  const std::vector<Tensor> expected = Session(model, {.backend = "reference"}).run(inputs);
  const Session tuned(model);
  const std::vector<Tensor> actual = tuned.run(inputs);
  const std::vector<Tensor> other =
      tuned.run(std::vector{random_tensor({1, 3, 64, 128}, 3, -1, 0)});
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    EXPECT_LT(relative_error(actual[i], expected[i]), 1e-4) << "output " << i;
    EXPECT_GT(relative_error(other[i], expected[i]), 1e-2)
        << "the input does not reach output " << i;
  }
  const Detector detector(model, {.preprocess = {.size = Size{128, 64}}});
  EXPECT_FALSE(detector.detect(Image(90, 70), {.score = 0.0F}).items.empty());
  EXPECT_THAT(warnings_, testing::Each(testing::Not(testing::HasSubstr("unknown"))));
}

INSTANTIATE_TEST_SUITE_P(Published, RealCfg,
                         testing::Values("Gaussian_yolov3_BDD", "enet-coco", "yolor_csp",
                                         "yolor_p6", "yolov2-tiny", "yolov2", "yolov3-spp",
                                         "yolov3-tiny", "yolov3", "yolov4-csp", "yolov4-tiny",
                                         "yolov4", "yolov4x-mish", "yolov7-tiny", "yolov7"));

}  // namespace
}  // namespace besra::test
