// tests/checkpoints holds OWL's results against Transformers'.

#include <gmock/gmock.h>

#include "formats/transformers/image_processor.hpp"
#include "support/tensors.hpp"

namespace besra::test {
namespace {

using testing::Each;
using testing::FloatNear;

TEST(OwlProcessor, StretchesWithClipsStatistics) {
  const Preprocess rule = read_image_processor(Json::parse("{}"), "owlvit");
  EXPECT_EQ(std::tuple(rule.size, rule.resize, rule.interpolation),
            std::tuple(Size{768, 768}, ResizeMode::kStretch, Interpolation::kAntialiasBicubic));
  EXPECT_THAT(rule.mean[0], FloatNear(122.771F, 1e-3F));
  const Json cropping = Json::parse(R"({"size": 840, "do_center_crop": true, "crop_size": 840})");
  EXPECT_EQ(place(read_image_processor(cropping, "owlvit"), {500, 333}).resized, (Size{840, 840}));
}

TEST(OwlProcessor, PadsOwlv2AsTheVersionThatSavedIt) {
  const auto read = [](std::string_view text, int version) {
    return read_image_processor(Json::parse(text), "owlv2", {version});
  };
  EXPECT_THAT(read("{}", 4).pad, Each(127.5F));
  EXPECT_EQ(read("{}", 4).interpolation, Interpolation::kGaussianScipy);
  EXPECT_EQ(read("{}", 5).interpolation, Interpolation::kGaussian);
  EXPECT_THAT(read("{}", 5).pad, Each(0));
  EXPECT_EQ(place(read("{}", 5), {480, 240}).resized, (Size{960, 480}));
  EXPECT_EQ(place(read(R"({"do_pad": false})", 5), {480, 240}).resized, (Size{960, 960}));
  EXPECT_THAT([&] { read(R"({"size": [64, 96]})", 5); }, fails_with("only with a square size"));
}

}  // namespace
}  // namespace besra::test
