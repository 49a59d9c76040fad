// The published architectures, with seeded weights, at a reduced size.

#include "core/text.hpp"
#include "formats/darknet/darknet.hpp"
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

/// A kernel's variance is `gain` over its number of inputs.
Floats seeded_weights(std::string_view cfg, float gain) {
  using darknet::Parameter;
  Floats values;
  std::uint32_t state = 1;
  for (const Parameter& parameter : darknet::list_parameters(cfg)) {
    const int64_t count = element_count(parameter.shape);
    const bool is_factor =
        parameter.role == Parameter::kScale || parameter.role == Parameter::kVariance;
    const float middle = is_factor ? 1 : 0;
    const float spread = parameter.role == Parameter::kKernel
                             ? std::sqrt(3 * gain * static_cast<float>(parameter.shape[0]) /
                                         static_cast<float>(count))
                             : 0.2F;
    values.resize(values.size() + count);
    float* const end = values.data() + values.size();
    for (float* value = end - count; value != end; ++value) {
      state = state * 1664525U + 1013904223U;
      *value = middle + spread * 0x1p-31F * static_cast<float>(static_cast<std::int32_t>(state));
    }
  }
  return values;
}

TEST_P(RealCfg, TheTunedPathAgreesWithTheReference) {
  BESRA_SKIP_WITHOUT_SHARED();
  const std::string cfg =
      narrowed(read_text(shared_folder() / "data/darknet-cfg" / fmt::format("{}.cfg", GetParam())));
  const std::vector inputs{random_tensor({1, 3, 64, 128}, 2, 0, 1)};
  const std::vector other_inputs{random_tensor({1, 3, 64, 128}, 3, -1, 0)};
  // Agreement means nothing unless the input reaches every output, which takes enough gain.
  fs::path model;
  std::vector<Tensor> actual;
  bool reaches = false;
  for (const float gain : {1.7F, 2.2F, 2.7F, 3.2F, 4.0F, 5.0F}) {
    model = write(cfg, seeded_weights(cfg, gain));
    const Session tuned(model);
    actual = tuned.run(inputs);
    reaches = std::ranges::equal(
        tuned.run(other_inputs), actual,
        [](const Tensor& a, const Tensor& b) { return relative_error(a, b) > 1e-2; });
    if (reaches) break;
  }
  ASSERT_TRUE(reaches);
  const std::vector<Tensor> expected = Session(model, {.backend = "reference"}).run(inputs);
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    EXPECT_LT(relative_error(actual[i], expected[i]), 1e-4) << "output " << i;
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
