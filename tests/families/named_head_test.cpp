// Every name that --head takes, on the outputs of each family.

#include "heads/family.hpp"
#include "made_model.hpp"
#include "resolve/resolve.hpp"

namespace besra::test {
namespace {

using Names = std::vector<std::string>;
using MakeLevel = std::function<Names(MadeModel&, int stride)>;

Names names_that_fit(const Model& model) {
  Names names;
  for (const heads::Family& family : heads::families()) {
    try {
      Model copy = model;
      copy = resolve(copy, {.head = std::string(family.name)});
      names.emplace_back(family.name);
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::kUnsupported) << family.name << ": " << error.what();
    }
  }
  return names;
}

/// With `joined`, each kind of output has the rows of all levels.
Model pyramid_model(int levels, const MakeLevel& make_level, bool joined = false) {
  MadeModel made({256, 256});
  std::vector<Names> kinds;
  for (int level = 0; level < levels; ++level) {
    const Names maps = make_level(made, 8 << level);
    kinds.resize(maps.size());
    for (std::size_t i = 0; i < maps.size(); ++i) kinds[i].push_back(maps[i]);
  }
  Names outputs;
  for (Names& kind : kinds) {
    if (joined) kind = {made.concat(kind, 1)};
    outputs.insert(outputs.end(), kind.begin(), kind.end());
  }
  return made.with_outputs(outputs);
}

auto are(const Names& names) { return testing::UnorderedElementsAreArray(names); }

TEST(NamedHead, FitsOnlyItsOwnFaceDetector) {
  const auto face_level = [](bool softmax) {
    return [softmax](MadeModel& made, int stride) {
      return Names{softmax ? made.add("Softmax", {made.rows(made.map(stride, Values(4, 1)), 2)})
                           : made.rows(made.scores(stride, Values(2, 1)), 1),
                   made.rows(made.map(stride, Values(8, 1)), 4),
                   made.rows(made.map(stride, Values(20, 1)), 10)};
    };
  };
  for (const bool joined : {false, true}) {
    EXPECT_THAT(names_that_fit(pyramid_model(3, face_level(false), joined)), are({"scrfd"}));
    // RetinaFace has SCRFD's anchors and outputs, but a softmax, and offsets from priors.
    EXPECT_THAT(names_that_fit(pyramid_model(3, face_level(true), joined)), are({}));
  }
  const Model yunet = pyramid_model(3, [](MadeModel& made, int stride) {
    return Names{made.rows(made.scores(stride, {1}), 1), made.rows(made.scores(stride, {1}), 1),
                 made.rows(made.map(stride, Values(4, 1)), 4),
                 made.rows(made.map(stride, Values(10, 1)), 10)};
  });
  EXPECT_THAT(names_that_fit(yunet), are({"yunet"}));
}

TEST(NamedHead, FitsRawMapsByTheirChannels) {
  const auto with_channels = [](int levels, const std::vector<int>& channels) {
    // Negative counts are those of sigmoids.
    return names_that_fit(pyramid_model(levels, [&](MadeModel& made, int stride) {
      Names maps;
      for (const int count : channels) {
        maps.push_back(count < 0 ? made.scores(stride, Values(-count, 1))
                                 : made.map(stride, Values(count, 1)));
      }
      return maps;
    }));
  };
  EXPECT_THAT(with_channels(3, {64, -3}),
              are({"yolov6", "yolov8", "yolov9", "yolov10", "yolo11", "yolo12"}));
  EXPECT_THAT(with_channels(3, {4, -1, -3}), are({"yolox"}));
  EXPECT_THAT(with_channels(3, {24}), are({"yolov3", "yolov5", "yolov7"}));
  EXPECT_THAT(with_channels(3, {3, 4}), are({"rtmdet"}));
  EXPECT_THAT(with_channels(3, {-3, 68}), are({"pp-yoloe", "paddle"}));
  EXPECT_THAT(with_channels(4, {-3, 32}), are({"nanodet-plus", "picodet", "paddle"}));
  EXPECT_THAT(with_channels(5, {-18, 36}), are({"odtk"}));
}

TEST(NamedHead, FitsDecodedBoxesByTheirPointAndBins) {
  const auto decoded = [](int bins, float point) {
    MadeModel made({128, 128});
    return names_that_fit(
        made.with_outputs({made.class_scores(), made.decoded_boxes({1, 2, 3, 1}, bins, point)}));
  };
  EXPECT_THAT(decoded(17, 0), are({"damo-yolo"}));
  // Nothing tells this one's input, and the last three names read any finished boxes.
  EXPECT_THAT(decoded(1, 0), are({"rtmdet", "mmdetection", "paddle", "boxes"}));

  MadeModel made({128, 128});
  Model damo = made.with_outputs({made.class_scores(), made.decoded_boxes({1, 2, 3, 1}, 17, 0)});
  EXPECT_NO_THROW(resolve(damo, {.head = "mmdetection", .preprocess = {.std = {{58, 57, 57}}}}));
}

}  // namespace
}  // namespace besra::test
