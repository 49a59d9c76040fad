// Boxes from hand-set weights, against those worked out by hand.

#include "model_files.hpp"

namespace besra::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

/// A head whose every cell gives `fields`, but whose objectness is high only where there is red.
struct RedHead {
  std::string section;
  Floats fields;
  std::string activation = "linear";
  int stride = 32;
  std::size_t objectness = 4;

  std::string cfg() const {
    return fmt::format(
        "[route]\nlayers=0\n[maxpool]\npadding=0\nstride={}\n[convolutional]\nfilters={}"
        "\nactivation={}\n{}\n",
        stride, fields.size(), activation, section);
  }

  Floats weights() const {
    Floats values = fields;
    values.resize(4 * fields.size());
    values[objectness] = -20;
    values[fields.size() + 3 * objectness] = 20 + fields[objectness];
    return values;
  }
};

class Heads : public ModelFiles {
 protected:
  /// The picture has the network's size, and one red pixel.
  std::vector<std::string> detect(const std::vector<RedHead>& heads, Size size = {128, 96},
                                  std::array<int, 2> red = {40, 40}) const {
    std::string cfg = net(size.width, size.height) + "[empty]\n";
    Floats weights;
    for (const RedHead& head : heads) {
      cfg += head.cfg();
      std::ranges::copy(head.weights(), std::back_inserter(weights));
    }
    Image picture(size.width, size.height);
    picture.pixels()[std::size_t{3} * (red[1] * size.width + red[0])] = 255;
    const fs::path model = write(cfg, weights);
    const Detector detector =
        through_engine_ ? Detector(ModelSource::from_memory(build_engine(model))) : Detector(model);
    return summary(detector.detect(picture));
  }

  bool through_engine_ = false;
};

std::string yolo(const std::string& keys = "") {
  return "[yolo]\nanchors=20,10\nclasses=1\n" + keys;
}
const float kThreeToOne = std::log(3.0F);  // The logit of 0.75.

TEST_F(Heads, WidthAndHeightMayDiffer) {
  const RedHead head{yolo(), {kThreeToOne, 0, 0, std::log(2.0F), 20, 0}};
  EXPECT_THAT(detect({head}, {96, 64}, {40, 40}), ElementsAre("0 0.50 46.0 38.0 66.0 58.0"));
  EXPECT_THAT(detect({head}, {64, 96}, {5, 90}), ElementsAre("0 0.50 14.0 70.0 34.0 90.0"));
}

TEST_F(Heads, ScaleXyLetsACentreLeaveItsCell) {
  // The centre is at (1 + 1.1) and (1 - 0.1) cells.
  EXPECT_THAT(detect({{yolo("scale_x_y=1.2"), {30, -30, 0, 0, 20, 20}}}),
              ElementsAre("0 1.00 57.2 23.8 77.2 33.8"));
}

TEST_F(Heads, NewCoordsHasItsOwnFormulaAndNoSecondSigmoid) {
  const Floats fields{kThreeToOne, 0, kThreeToOne, 0, kThreeToOne, 20};
  EXPECT_THAT(detect({{yolo("scale_x_y=2\nnew_coords=0"), fields}}),
              ElementsAre("0 0.75 34.0 43.0 94.0 53.0"));
  EXPECT_THAT(detect({{yolo("scale_x_y=2\nnew_coords=1"), fields, "logistic"}}),
              ElementsAre("0 0.75 41.5 43.0 86.5 53.0"));
}

TEST_F(Heads, YolorIgnoresItsCfgsScale) {
  EXPECT_THAT(detect({{yolo("scale_x_y=1.05\n[implicit_mul]\nfilters=1\ndontload=1"),
                       {kThreeToOne, 0, kThreeToOne, 0, kThreeToOne, 20}}}),
              ElementsAre("0 0.75 41.5 43.0 86.5 53.0"));
}

TEST_F(Heads, RegionHasAnchorsInCellsAndASoftmax) {
  EXPECT_THAT(detect({{"[region]\nanchors=1,.5\nclasses=2\ncoords=4\nsoftmax=1",
                       {0, 0, 0, 0, 20, 5, 5 + kThreeToOne}}}),
              ElementsAre("1 0.75 32.0 40.0 64.0 56.0"));
}

TEST_F(Heads, GaussianScoresCountUncertainty) {
  const auto at = [&](const std::string& point) {
    return detect({{"[Gaussian_yolo]\nanchors=20,10\nclasses=1\nyolo_point=" + point,
                    {0, 0, 0, 0, std::log(2.0F), -20, 0, -20, 20, 20},
                    "linear",
                    32,
                    8}});
  };
  EXPECT_THAT(at("center"), ElementsAre("0 0.75 28.0 43.0 68.0 53.0"));
  EXPECT_THAT(at("left_top"), ElementsAre("0 0.75 48.0 48.0 88.0 58.0"));
  EXPECT_THAT(at("right_bottom"), ElementsAre("0 0.75 8.0 38.0 48.0 48.0"));
}

TEST_F(Heads, GridsComeFromShapesInAnyNumberAndOrder) {
  std::vector<RedHead> heads;
  std::vector<std::string> expected;
  for (int level = 0; level < 4; ++level) {
    const int stride = 4 << level;
    heads.push_back(
        {fmt::format("[yolo]\nanchors=2,2,4,4,8,8,16,16\nnum=4\nclasses=1\nmask={}", level),
         {0, 0, 0, 0, 20, 20},
         "linear",
         stride});
    const int start = 40 / stride * stride + stride / 4;
    expected.push_back(fmt::format("0 1.00 {0}.0 {0}.0 {1}.0 {1}.0", start, start + stride / 2));
    const auto matches = testing::UnorderedElementsAreArray(expected);
    for (const bool through_engine : {false, true}) {
      through_engine_ = through_engine;
      EXPECT_THAT(detect(heads), matches);
      EXPECT_THAT(detect({heads.rbegin(), heads.rend()}), matches);
    }
  }
}

TEST_F(Heads, NmsKindSetsTheMeasure) {
  // Two 24x24 boxes 8 apart: the IoU is 0.5, and the distance term is 0.04 to the power beta.
  const auto count = [&](const std::string& keys) {
    const std::string section = "[yolo]\nanchors=24,24\nclasses=1\n" + keys;
    return detect({{section, {0, 0, 0, 0, 20, 20}}, {section, {kThreeToOne, 0, 0, 0, 20, 2}}},
                  {96, 96})
        .size();
  };
  EXPECT_EQ(count("nms_kind=default"), 1);
  EXPECT_EQ(count("nms_kind=greedynms\nbeta_nms=1"), 2);
  EXPECT_EQ(count("nms_kind=diounms"), 2);
  EXPECT_EQ(count("nms_kind=diounms\nbeta_nms=1"), 1);
}

TEST_F(Heads, LetterBoxKeepsTheAspectRatio) {
  const RedHead head{yolo(), {0, 0, 0, 0, 20, 20}};
  Image picture(96, 32);
  for (const std::size_t row : {15, 16}) picture.pixels()[3 * (row * 96 + 80)] = 255;
  const auto found = [&](const std::string& key) {
    const fs::path cfg = write(net(96, 96) + key + "[empty]\n" + head.cfg(), head.weights());
    return summary(Detector(cfg).detect(picture, {.score = 0.9F}));
  };
  EXPECT_THAT(found("letter_box=1\n"), ElementsAre("0 1.00 70.0 11.0 90.0 21.0"));
  EXPECT_THAT(found(""), ElementsAre("0 1.00 70.0 14.3 90.0 17.7"));
}

TEST_F(Heads, OnlyTheCallLimitsTheNumberOfDetections) {
  // Each pixel is a box, which scores 0.5 if it is black and 0.98 if it is red.
  Floats weights{0, 0, 0, 0, 0, 20};
  weights.resize(6 + 6 * 3);
  weights[6 + 4 * 3] = 4;
  const Detector detector(write(net(100, 80) +
                                    "[convolutional]\nfilters=6\nsize=1\nactivation=linear\n"
                                    "[yolo]\nanchors=1,1\nnum=1\nclasses=1\n",
                                weights));
  Image picture(100, 80);
  for (std::size_t i = 1; i <= 300; ++i) picture.pixels()[i * 26 * 3] = 255;

  const Detections all = detector.detect(picture, {.max_detections = 10000});
  EXPECT_EQ(all.size(), 8000);
  EXPECT_FALSE(all.truncated);
  const Detections best = detector.detect(picture, {.max_detections = 300});
  ASSERT_EQ(best.size(), 300);
  EXPECT_GT(best[299].score, 0.9F);
  EXPECT_TRUE(best.truncated);
}

TEST_F(Heads, AnUnknownKeyIsReportedAndATrainingKeyIsNot) {
  detect({{yolo("jitter=.3\niou_loss=ciou\ncls_normalizer=1"), {0, 0, 0, 0, 20, 20}}});
  EXPECT_THAT(warnings_, IsEmpty());
  detect({{yolo("scale_w_h=2"), {0, 0, 0, 0, 20, 20}}});
  EXPECT_THAT(warnings_, ElementsAre(testing::HasSubstr("line 18: the key 'scale_w_h' in [yolo]")));
}

}  // namespace
}  // namespace besra::test
