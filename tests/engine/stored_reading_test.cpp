// The decoding that an engine stores.
#include "detect/stored_reading.hpp"

#include "besra/detector.hpp"
#include "besra/engine.hpp"
#include "formats/engine/engine.hpp"
#include "support/cell_detector.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

using test::fails_with;
using Edit = std::function<void(StoredReading&)>;

class StoredReadings : public testing::Test {
 protected:
  StoredReadings() { test::paint_cell(picture_, 2, 1, 0); }

  ModelSource edited(const Edit& edit) const {
    Engine engine = read_engine({built_});
    StoredReading stored = *engine.model.readings.at(0);
    edit(stored);
    engine.model.readings = {std::make_shared<StoredReading>(stored)};
    return ModelSource::from_memory(encode_engine(engine));
  }

  Detection only_box(const ModelSource& model, const Options& options = {}) const {
    return Detector(model, options).detect(picture_).items.at(0);
  }

  test::TempFolder folder_;
  fs::path model_ = test::write_cell_detector(folder_);
  std::vector<std::byte> built_ = build_engine(model_);
  Image picture_{96, 64};
};

TEST_F(StoredReadings, AreThereForEachSizeThatWasBuiltFor) {
  const auto built = build_engine(model_, {}, {.allowed = {.sizes = {{{64, 64}, {128, 96}}}}});
  std::vector<Size> sizes;
  for (const auto& stored : read_engine({built}).model.readings) sizes.push_back(stored->size);
  EXPECT_THAT(sizes, testing::ElementsAre(Size{96, 64}, Size{64, 64}, Size{128, 96}));
  for (const Size size : {Size{64, 64}, Size{96, 96}, Size{128, 96}}) {
    const Options sized{.preprocess = {.size = size}};
    const Detection expected = only_box(model_, sized);
    const Detection found = only_box(ModelSource::from_memory(built), sized);
    EXPECT_EQ(found.score, expected.score);
    EXPECT_EQ(found.box.x1, expected.box.x1);
  }
}

TEST_F(StoredReadings, DecideTheResultsInPlaceOfTheRecognisers) {
  EXPECT_FLOAT_EQ(only_box(model_).box.x1, 64);
  const auto halve_widths = [](StoredReading& stored) { stored.decoding.priors.at(0).width /= 2; };
  EXPECT_FLOAT_EQ(only_box(edited(halve_widths)).box.x1, 72);
}

TEST_F(StoredReadings, KeepAnotherSizeFromBeingReadOtherwise) {
  const ModelSource engine = edited([](StoredReading& stored) {
    stored.decoding.levels.at(0).box_coding.growth = BoxCoding::kSquare;
  });
  EXPECT_NO_THROW(Detector{engine});
  const Options larger{.preprocess = {.size = Size{128, 128}}};
  EXPECT_THAT([&] { Detector(engine, larger); }, fails_with("reads otherwise"));
}

TEST_F(StoredReadings, LetAStepBeLiftedAtOneSizeOnly) {
  const ModelSource engine = edited([](StoredReading& stored) {
    stored.decoding.levels.at(0).classes.squash = Field::kAsIs;
    stored.decoding.space = Decoding::Space::kSourcePixels;
  });
  const Options larger{.preprocess = {.size = Size{128, 128}}};
  EXPECT_EQ(only_box(engine, larger).box.x1, only_box(model_, larger).box.x1);
}

TEST_F(StoredReadings, AreRefusedIfTheyAreDamaged) {
  const auto level = [](StoredReading& stored) -> Level& { return stored.decoding.levels.at(0); };
  const std::vector<std::pair<Edit, std::string>> cases{
      {[&](auto& s) { level(s).boxes.offset = 1 << 20; }, "does not fit output"},
      {[&](auto& s) { level(s).boxes.cell_stride = -100; }, "does not fit output"},
      {[&](auto& s) { level(s).classes.output = 7; }, "has no output"},
      {[&](auto& s) { level(s).rows = level(s).columns = 1 << 30; }, "larger than its output"},
      {[&](auto& s) { level(s).first_prior = -1; }, "lacks its priors"},
      {[&](auto& s) { level(s).class_channels = 3; }, "other classes"},
      {[&](auto& s) { level(s).mask_channels = 4; }, "has no output"},
      {[&](auto& s) { level(s).keypoint_coding.count = -1; }, "has no output"},
      {[](auto& s) { s.decoding.priors.clear(); }, "lacks its priors"},
      {[](auto& s) { s.decoding.classes = 3; }, "does not fit the head"},
      {[](auto& s) { s.adapter.outputs.at(0).shape.back() *= 2; }, "outputs that it declares"},
      {[](auto& s) { s.size = {-1, 64}; }, "out of range"}};
  for (const auto& [edit, words] : cases) {
    const ModelSource engine = edited(edit);
    EXPECT_THAT([&] { Detector{engine}; }, fails_with(words));
  }
}

}  // namespace
}  // namespace besra
