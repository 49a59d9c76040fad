#include <fstream>
#include <thread>

#include "besra/besra.hpp"
#include "support/cell_detector.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

using test::fails_with;
using testing::ElementsAre;

std::vector<std::string> summary(const Detections& found) {
  std::vector<std::string> lines;
  for (const Detection& d : found) {
    lines.push_back(fmt::format("{} {:.0f} {:.0f} {:.0f} {:.0f}", d.label, d.box.x1, d.box.y1,
                                d.box.x2, d.box.y2));
  }
  return lines;
}

class DetectorApi : public testing::Test {
 protected:
  DetectorApi() {
    test::paint_cell(picture_, 2, 1, 0);
    test::paint_cell(picture_, 0, 0, 1, 160);
  }

  test::TempFolder folder_;
  fs::path model_ = test::write_cell_detector(folder_);
  Image picture_{300, 400};
};

TEST_F(DetectorApi, ALoadedModelOutlastsChangesToItsFiles) {
  write_engine(folder_ / "e.besra", model_);
  for (const fs::path& path : {model_, folder_ / "e.besra"}) {
    const Detector detector(path);
    const std::vector<std::string> expected = summary(detector.detect(picture_));
    const fs::path weights = path == model_ ? folder_ / "cells.weights" : path;
    // In place, as cp does: first other bytes, and then none.
    for (const std::size_t size : {fs::file_size(weights), std::uintmax_t{0}}) {
      std::ofstream(weights) << std::string(size, '\x7f');
      detector.release_buffers();
      EXPECT_EQ(summary(detector.detect(picture_)), expected);
      EXPECT_EQ(summary(detector.clone().detect(picture_)), expected);
    }
  }
}

TEST_F(DetectorApi, GivesLabelledBoxesInTheImagesPixelsBestFirst) {
  for (const char* backend : {"", "reference"}) {
    const Detections found = Detector(model_, {.backend = backend}).detect(picture_);
    EXPECT_THAT(summary(found), ElementsAre("red 200 200 300 400", "green 0 0 100 200"));
    EXPECT_EQ(found.width, 300);
    EXPECT_EQ(found.height, 400);
  }
}

TEST_F(DetectorApi, TakesOwnedImagesButMakesNoViewOfATemporary) {
  static_assert(!std::is_convertible_v<Image, ImageView>);
  const Detector detector(model_);
  const auto expected = summary(detector.detect(picture_));
  EXPECT_EQ(summary(detector.detect(Image(picture_))), expected);
  const std::vector<Detections> found = detector.detect(std::vector{Image(64, 64), picture_});
  EXPECT_TRUE(found.at(0).empty());
  EXPECT_EQ(summary(found.at(1)), expected);
}

TEST_F(DetectorApi, ThresholdsApplyToEachCall) {
  const Detector detector(model_);
  EXPECT_EQ(detector.detect(picture_, {.score = 0.9F}).size(), 1);
  EXPECT_EQ(detector.detect(picture_, {.score = 0.001F}).size(), 2);
  EXPECT_THAT(summary(detector.detect(picture_, {.classes = {1}})),
              ElementsAre("green 0 0 100 200"));
  const Detections capped = detector.detect(picture_, {.max_detections = 1});
  EXPECT_THAT(summary(capped), ElementsAre("red 200 200 300 400"));
  EXPECT_TRUE(capped.truncated);
  EXPECT_FALSE(detector.detect(picture_).truncated);
}

TEST_F(DetectorApi, EachImageOfALongMixedBatchGetsItsOwnResult) {
  const Detector detector(model_, {.batch = {.max = 4}});
  std::vector<Image> pictures;
  for (int i = 0; i < 5; ++i) {
    Image& picture = pictures.emplace_back(90 + 33 * i, 200 - 20 * i);
    if (i != 2) test::paint_cell(picture, i % 3, i % 2, i / 3);
  }
  const std::vector<Detections> results =
      detector.detect(std::vector<ImageView>(pictures.begin(), pictures.end()));
  ASSERT_EQ(results.size(), 5);
  for (int i = 0; i < 5; ++i) {
    EXPECT_EQ(results[i].size(), i == 2 ? 0 : 1);
    EXPECT_EQ(summary(results[i]), summary(detector.detect(pictures[i])));
  }
}

TEST_F(DetectorApi, ThreadsAndClonesKeepTheirResultsApart) {
  const Detector shared(model_, {.threads = 2});
  std::vector<std::jthread> threads;
  threads.reserve(6);
  for (int cell = 0; cell < 6; ++cell) {
    // The clone's parent is gone before the clone runs.
    threads.emplace_back([&shared, cell, own = shared.clone().clone()] {
      Image picture(96, 64);
      test::paint_cell(picture, cell % 3, cell / 3, 0);
      const std::string expected = fmt::format("red {} {} {} {}", cell % 3 * 32, cell / 3 * 32,
                                               cell % 3 * 32 + 32, cell / 3 * 32 + 32);
      for (int i = 0; i < 40; ++i) {
        EXPECT_THAT(summary((i % 2 == 0 ? shared : own).detect(picture)), ElementsAre(expected));
      }
    });
  }
}

TEST_F(DetectorApi, WrongArgumentsAreErrors) {
  EXPECT_THAT([&] { Detector(model_, {.device = "cuda:x"}); }, fails_with("cpu, cuda or cuda:N"));
  EXPECT_THAT([&] { Detector(model_, {.backend = "fast"}); }, fails_with("no back end 'fast'"));
  EXPECT_THAT([&] { Detector(model_, {.batch = {4, 2, 8}}); }, fails_with("min <= opt <= max"));
  EXPECT_THAT([&] { Detector(folder_ / "none.onnx"); }, fails_with("none.onnx"));
  const Detector detector(model_);
  EXPECT_THAT([&] { detector.detect(picture_, {.classes = {2}}); }, fails_with("no class 2"));
  EXPECT_THROW(detector.detect(Image()), Error);
}

TEST_F(DetectorApi, ASessionGivesTheBareOutputs) {
  const Session session(model_);
  const Tensor black(DType::kF32, {2, 3, 64, 96});
  const std::vector<Tensor> outputs = session.run({&black, 1});
  ASSERT_EQ(outputs.size(), session.outputs().size());
  EXPECT_THAT(outputs[0].shape(), ElementsAre(2, 7, 2, 3));
  EXPECT_EQ(outputs[0].values<float>().back(), -10);
}

}  // namespace
}  // namespace besra
