// DeepStream's nvinfer config files, on a model that reports red and green cells.

#include "besra/engine.hpp"
#include "model_files.hpp"
#include "runtime/image_runner.hpp"
#include "support/cell_detector.hpp"

namespace besra::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class DeepStream : public ModelFiles {
 protected:
  DeepStream() {
    write_cell_detector(folder_);
    folder_.write("names/labels.txt", "r\ng\n");
    paint_cell(picture_, 0, 0, 0);       // Scores 0.98.
    paint_cell(picture_, 1, 0, 0, 163);  // 0.75.
    paint_cell(picture_, 2, 1, 1, 150);  // 0.67.
  }

  /// Boxes become 128 wide and 32 high, so that those of one row overlap.
  void widen_boxes() const {
    std::string cfg(map_file(folder_ / "cells.cfg").text());
    folder_.write("cells.cfg", cfg.replace(cfg.find("anchors=32"), 10, "anchors=128"));
  }

  /// `rest` goes on from line 9, within [property].
  fs::path config(const std::string& rest) const {
    return folder_.write("config_infer_primary.txt",
                         "[property]\nnet-scale-factor=0.0039215697906911373\n"
                         "custom-network-config=cells.cfg\nmodel-file=cells.weights\n"
                         "labelfile-path=names/labels.txt\nmodel-engine-file=none.engine\n"
                         "#int8-calib-file=calib.table\ncustom-lib-path=missing.so\n" +
                             rest);
  }

  /// Each label with its score.
  std::string found(const std::string& rest, const DetectOptions& options = {}) const {
    std::vector<std::string> words;
    for (const Detection& d : Detector(config(rest)).detect(picture_, options)) {
      words.push_back(fmt::format("{}{:.0f}", d.label, 100 * d.score));
    }
    return fmt::format("{}", fmt::join(words, " "));
  }

  Image picture_{96, 64};
};

TEST_F(DeepStream, NamesTheModelAndLabelsAndLoadsNoLibrary) {
  EXPECT_EQ(found("cluster-mode=2\nnetwork-mode=2\ngpu-id=1"), "r98 r75 g67");
  EXPECT_THAT(warnings_, IsEmpty());
}

TEST_F(DeepStream, PreProcessing) {
  EXPECT_EQ(found("model-color-format=1"), "g67");
  EXPECT_EQ(found("offsets=92;0;0;"), "r75");
  EXPECT_EQ(found("net-scale-factor=0.0025"), "r75 r29 g21");
  Image strip(96, 32);
  strip.pixels()[0] = 255;
  const auto bottom = [&](const std::string& keys) {
    return Detector(config(keys)).detect(strip).items.at(0).box.y2;
  };
  EXPECT_EQ(bottom("maintain-aspect-ratio=1"), 32);
  EXPECT_EQ(bottom("maintain-aspect-ratio=1\nsymmetric-padding=1"), 16);
  EXPECT_EQ(bottom("maintain-aspect-ratio=0"), 16);
  EXPECT_EQ(bottom("infer-dims=3;32;96"), 32);
}

TEST_F(DeepStream, ThresholdsForEachClass) {
  const std::string keys =
      "[class-attrs-all]\npre-cluster-threshold=0.9\n[class-attrs-1]\npre-cluster-threshold=0.5\n";
  EXPECT_EQ(found(keys), "r98 g67");
  EXPECT_EQ(found(keys, {.score = 0.7F}), "r98 r75");
  EXPECT_EQ(found("[class-attrs-0]\npre-cluster-threshold=1.1"), "g67");
  EXPECT_EQ(found("[class-attrs-0]\npost-cluster-threshold=0.8"), "r98 g67");
  EXPECT_EQ(found("[class-attrs-all]\ntopk=1"), "r98 g67");
  EXPECT_EQ(found("", {.max_detections = 2}), "r98 r75");
  EXPECT_EQ(found("num-detected-classes=1"), "r98 r75");
  EXPECT_EQ(found("filter-out-class-ids=0;5"), "g67");
  EXPECT_EQ(found("[class-attrs-0]\ndetected-min-w=33"), "g67");
  EXPECT_EQ(found("[class-attrs-1]\ndetected-max-h=31"), "r98 r75");
}

TEST_F(DeepStream, MarginsDropBoxesOrCutThemInAnEngineToo) {
  EXPECT_EQ(found("[class-attrs-all]\nroi-top-offset=10"), "g67");
  EXPECT_EQ(found("[class-attrs-1]\nroi-bottom-offset=1"), "r98 r75");
  write_engine(folder_ / "e.besra", config("crop-objects-to-roi-boundary=1\n[class-attrs-all]\nroi-"
                                           "top-offset=32\nroi-bottom-offset=4"));
  EXPECT_THAT(summary(Detector(folder_ / "e.besra").detect(picture_)),
              ElementsAre("g 0.67 64.0 32.0 96.0 60.0"));
}

TEST_F(DeepStream, NmsAndNoClustering) {
  widen_boxes();  // The red boxes' IoU is 0.6.
  EXPECT_EQ(found("cluster-mode=2"), "r98 g67");
  EXPECT_EQ(found("cluster-mode=2\n[class-attrs-0]\nnms-iou-threshold=0.7"), "r98 r75 g67");
  EXPECT_EQ(found("cluster-mode=4"), "r98 r75 g67");
  EXPECT_EQ(found("cluster-mode=4", {.nms = NmsMode::kClass}), "r98 g67");
}

TEST_F(DeepStream, DefaultsAreThoseOfNvinfer) {
  const auto head_of = [&](const std::string& keys) {
    const Model model = ImageRunner::of(Detector(config(keys))).model();
    return std::tuple(model.head.defaults.nms, model.head.defaults.iou,
                      model.head.clustering->rules.top_k, model.head.clustering->mode);
  };
  using enum Clustering::Mode;
  EXPECT_EQ(head_of(""), std::tuple(NmsMode::kClass, 0.5F, 20, kAsIs));
  EXPECT_EQ(head_of("cluster-mode=0"), std::tuple(NmsMode::kClass, 0.5F, 20, kAsIs));
  EXPECT_EQ(head_of("cluster-mode=2"), std::tuple(NmsMode::kClass, 0.3F, -1, kAsIs));
  EXPECT_EQ(head_of("[class-attrs-1]\ngroup-threshold=1"),
            std::tuple(NmsMode::kNone, 0.3F, -1, kGroupRectangles));

  // Of each 2x2 pixels, the nearest is the first.
  Image large(192, 128);
  large.pixels()[0] = 255;
  EXPECT_EQ(Detector(config("")).detect(large).size(), 1);
  EXPECT_EQ(Detector(config("scaling-filter=1")).detect(large).size(), 0);
}

TEST_F(DeepStream, TakesYamlAndWordsForBooleans) {
  const auto yaml = [&](const std::string& rest) {
    return folder_.write("config.yml",
                         "# nvinfer\nproperty:\n  net-scale-factor: 0.0039215697906911373\n"
                         "  custom-network-config: cells.cfg\n  model-file: \"cells.weights\"\n"
                         "  labelfile-path: names/labels.txt\n  cluster-mode: 2 # NMS\n" +
                             rest);
  };
  EXPECT_EQ(summary(Detector(yaml("  offsets: 92;0;0\nclass-attrs-all:\nclass-attrs-1:\n"
                                  "  pre-cluster-threshold: 0.9\n"))
                        .detect(picture_)),
            std::vector<std::string>{"r 0.75 0.0 0.0 32.0 32.0"});
  Image strip(96, 32);
  strip.pixels()[0] = 255;
  const auto bottom = [&](const fs::path& file) {
    return Detector(file).detect(strip).items.at(0).box.y2;
  };
  EXPECT_EQ(bottom(yaml("  maintain-aspect-ratio: 1\n")), 32);
  EXPECT_EQ(bottom(config("maintain-aspect-ratio=true\nsymmetric-padding=false")), 32);
  EXPECT_EQ(bottom(config("maintain-aspect-ratio=false")), 16);
  EXPECT_THAT([&] { found("symmetric-padding=2"); }, fails_with("expected 1, 0, true or false"));
  EXPECT_THAT([&] { Detector(yaml("  ofsets: 1\n")); }, fails_with("line 8: ofsets"));
  EXPECT_THAT([&] { Detector(yaml("  offsets: [1, 2, 3]\n")); }, fails_with("line 8: offsets"));
}

TEST_F(DeepStream, ConfigNmsGoesWithClusterModeFour) {
  widen_boxes();
  const auto with = [&](const char* iou, const char* score, int top_k) {
    folder_.write("config_nms.txt",
                  fmt::format("[property]\niou-threshold={}\nscore-threshold={}\ntopk={}\n", iou,
                              score, top_k));
    return found("cluster-mode=4\n[class-attrs-all]\npre-cluster-threshold=0");
  };
  EXPECT_EQ(with("0.45", "0.25", 300), "r98 g67");
  EXPECT_EQ(with("0.7", "0.7", 300), "r98 r75");
  EXPECT_EQ(with("0.45", "0.25", 2), "r98");
  EXPECT_THAT([&] { Detector(folder_ / "config_nms.txt"); }, fails_with("holds only NMS settings"));
}

TEST_F(DeepStream, ClusteringMergesBoxes) {
  widen_boxes();  // Within the picture, the red boxes span 0 to 80 and 0 to 96.
  const auto merged = [&](int mode, const std::string& keys) {
    const fs::path file = config(fmt::format("cluster-mode={}\n[class-attrs-all]\n{}", mode, keys));
    return summary(Detector(file).detect(picture_));
  };
  EXPECT_THAT(merged(0, "group-threshold=1\neps=0.3"), ElementsAre("r 0.98 0.0 0.0 88.0 32.0"));
  EXPECT_THAT(merged(0, "group-threshold=1\neps=0.2"), IsEmpty());
  EXPECT_THAT(merged(1, "minBoxes=2\neps=0.2"), ElementsAre("r 0.98 0.0 0.0 86.9 32.0"));
  EXPECT_THAT(merged(1, "minBoxes=2\neps=0.1"), IsEmpty());
  EXPECT_THAT(merged(1, "minBoxes=2\neps=0.2\ndbscan-min-score=1.8"), IsEmpty());
  EXPECT_THAT(merged(3, "minBoxes=2\neps=0.2"), ElementsAre("r 0.98 0.0 0.0 80.0 32.0"));
}

TEST_F(DeepStream, WhatCannotBeAppliedIsRefused) {
  for (const char* key :
       {"process-mode=2", "input-tensor-from-meta=1", "scaling-filter=4", "model-color-format=2"})
    EXPECT_THAT([&] { found(key); }, fails_with(key));
  EXPECT_THAT([&] { found("[class-attrs-all]\npre-cluster-treshold=0.9"); },
              fails_with("line 10: pre-cluster-treshold in [class-attrs-all]"));
  EXPECT_THAT([&] { Detector(config("enable-dla=1"), {.device = "cuda"}); },
              fails_with("enable-dla=1"));
  const Options bilinear{.preprocess = {.interpolation = Interpolation::kBilinear}};
  EXPECT_EQ(Detector(config("scaling-filter=4"), bilinear).detect(picture_).size(), 3);
  EXPECT_EQ(found("process-mode=1\noperate-on-gie-id=1\nclassifier-threshold=0.9"), "r98 r75 g67");
}

TEST_F(DeepStream, WhatIsForAnotherDeviceOrForVideosIsReported) {
  EXPECT_EQ(found("interval=2\nenable-dla=1"), "r98 r75 g67");
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("enable-dla"), HasSubstr("interval")));
}

TEST_F(DeepStream, MistakesNameTheFileAndTheLine) {
  EXPECT_THAT(
      [&] { found("cluster-mode=7"); },
      fails_with("config_infer_primary.txt: line 9: cluster-mode: expected a whole number"));
  EXPECT_THAT([&] { found("oops"); }, fails_with("line 9: expected [group] or key=value"));
  EXPECT_THAT([&] { found("offsets=1;2"); }, fails_with("one number a channel"));
  EXPECT_THAT([&] { found("model-file=gone.weights"); }, fails_with("gone.weights"));
  EXPECT_THAT([&] { Detector(folder_.write("a.txt", "[property]\nmodel-engine-file=a.engine")); },
              fails_with("cannot run a TensorRT engine"));
}

}  // namespace
}  // namespace besra::test
