#include "formats/paddle/infer_config.hpp"

#include "core/text.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace besra::test {
namespace {

using testing::ElementsAre;

constexpr std::string_view kConfig = R"(mode: paddle
arch: GFL
Preprocess:
- interp: 2
  keep_ratio: false
  target_size:
  - 320
  - 416
  type: Resize
- is_scale: true
  mean: [0.2, 0.4, 1]
  std: [1, 0.4, 0.2]
  type: NormalizeImage
- type: Permute
label_list:
- person
- traffic light
NMS:
  keep_top_k: 50
  nms_threshold: 0.5
)";

Model configured(std::string_view text, const std::string& input = "image",
                 std::optional<Interpolation> filter = {}) {
  const TempFolder folder;
  folder.write("infer_cfg.yml", text);
  Model model{.network = {.inputs = {{.name = input}}}};
  apply_infer_config(model, folder.path(), filter);
  return model;
}

TEST(InferConfig, GivesPreprocessingLabelsAndNmsHoweverTheTextIsLaidOut) {
  const std::string untidy =
      fmt::format("\xEF\xBB\xBF\r\n{}", fmt::join(split_lines(lowercase(kConfig)), "  \r\n\r\n"));
  for (const std::string_view text : {kConfig, std::string_view(untidy)}) {
    const Model model = configured(text);
    const Preprocess preprocess = model.preprocess.value_or(Preprocess{});
    EXPECT_EQ(preprocess.size, (Size{416, 320}));
    EXPECT_EQ(preprocess.resize, ResizeMode::kStretch);
    EXPECT_EQ(preprocess.interpolation, Interpolation::kBicubic);
    EXPECT_THAT(preprocess.mean, ElementsAre(51, 102, 255));
    EXPECT_THAT(preprocess.std, ElementsAre(255, 102, 51));
    EXPECT_THAT(model.labels, ElementsAre("person", "traffic light"));
    EXPECT_EQ(model.head.stated.iou, 0.5F);
    EXPECT_EQ(model.head.stated.max_detections, 50);
  }
}

TEST(InferConfig, PadsInTheUnitsOfTheStepsBefore) {
  const auto steps = [](const std::string& rest) {
    return configured("Preprocess:\n- {type: Resize, target_size: [800, 1333]}\n" + rest)
        .preprocess.value_or(Preprocess{});
  };
  const Preprocess strided = steps(
      "- {type: NormalizeImage, is_scale: false, mean: [1, 2, 3], std: [2, 2, 2]}\n"
      "- {type: PadStride, stride: 32}");
  EXPECT_EQ(strided.size, Size{});
  EXPECT_EQ(strided.long_side_limit, 1333);
  EXPECT_EQ(strided.size_multiple, 32);
  EXPECT_THAT(strided.pad, ElementsAre(1, 2, 3));

  const Preprocess padded =
      steps("- {type: Pad, size: 640}\n- {type: NormalizeImage, norm_type: none, mean: [1, 2, 3]}");
  EXPECT_EQ(padded.size, (Size{640, 640}));
  EXPECT_EQ(padded.resize, ResizeMode::kTopLeft);
  EXPECT_THAT(padded.pad, ElementsAre(114, 114, 114));
  EXPECT_THAT(padded.mean, ElementsAre(0, 0, 0));
}

TEST(InferConfig, IsNotAppliedToAnotherFrameworksModel) {
  EXPECT_FALSE(configured(kConfig, "images").preprocess.has_value());
}

TEST(InferConfig, NeedsAChoiceForAFilterThatBesraLacks) {
  for (const int code : {3, 4}) {
    const std::string text =
        fmt::format("Preprocess:\n- {{type: Resize, target_size: 64, interp: {}}}", code);
    EXPECT_THAT([&] { configured(text); }, fails_with("choose another with --interpolation"));
    const Model model = configured(text, "image", Interpolation::kNearest);
    EXPECT_EQ(model.preprocess.value_or(Preprocess{}).interpolation, Interpolation::kNearest);
  }
}

TEST(InferConfig, RefusesWhatItCannotFollow) {
  const std::map<std::string, std::string> faults{
      {"Preprocess:\n- type: WarpAffine", "infer_cfg.yml: line 2: Besra does not know"},
      {"Preprocess:\n- {type: Resize, target_size: [1, 2, 3]}", "line 2: target_size: expected 2"},
      {"Preprocess:\n- {type: Resize, target_size: 99999}", "from 1 to 16384"},
      {"Preprocess:\n- {type: NormalizeImage, std: 0}", "std cannot be 0"},
      {"Preprocess: 3", "must be a list"},
      {"arch: YOLO", "no Resize step"},
      {"Preprocess: [", "infer_cfg.yml"},
      {"", "expected keys and values"}};
  for (const auto& fault : faults) {
    EXPECT_THAT([&] { configured(fault.first); }, fails_with(fault.second));
  }
}

}  // namespace
}  // namespace besra::test
