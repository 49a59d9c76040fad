// Real models on real photos, with no options but thresholds, against other engines' results.

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "besra/detector.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "detect/overlap.hpp"
#include "support/files.hpp"

namespace besra {
namespace {

/// How far a result may be from the other engine's, which decodes and resizes in its own way. Each
/// file of expected results has a `sensitivity` that says how much such changes move them.
struct Tolerance {
  float score = 0.03F;
  float iou = 0.9F;
  /// The share of detections for which NMS may keep a neighbour instead.
  float swapped = 0.05F;
};

struct Case {
  std::string model;
  Tolerance tolerance;
  std::string device = "cpu";
};

const std::vector<Case>& cases() {
  static const std::vector<Case> kCases{
      {"yolo-fastest-1.1"},
      {"yolox-nano"},
      {"yolov5n-fp16"},
      {"yunet-n"},
      {"wechat-qr-ssd"},
      {"opencv-face-ssd"},
      // LiteRT quantises activations as it runs. Its own scores move this far by `sensitivity`.
      {"yolo26n-obb", {.score = 0.18F}},
      {"yolov8n-int8", {.score = 0.1F, .iou = 0.8F, .swapped = 0.1F}},
      {"yolo-fastest-1.1", {}, "cuda"},
      {"yolox-nano", {}, "cuda"},
      {"yolov5n-fp16", {}, "cuda"},
      {"yunet-n", {}, "cuda"},
      {"wechat-qr-ssd", {}, "cuda"},
      {"opencv-face-ssd", {}, "cuda"},
      {"yolo26n-obb", {.score = 0.18F}, "cuda"},
      {"yolov8n-int8", {.score = 0.1F, .iou = 0.8F, .swapped = 0.1F}, "cuda"},
  };
  return kCases;
}

Outline outline_of(const Detection& d) { return {d.box.x1, d.box.y1, d.box.x2, d.box.y2}; }

std::vector<Detection> detections_in(const nlohmann::json& photo) {
  std::vector<Detection> detections;
  for (const nlohmann::json& entry : photo.at("detections")) {
    const std::array<float, 4> box = entry.at("box");
    Detection& detection = detections.emplace_back(Detection{entry.at("class_id"),
                                                             entry.at("label"),
                                                             entry.at("score"),
                                                             {box[0], box[1], box[2], box[3]}});
    for (const nlohmann::json& point : entry.value("landmarks", nlohmann::json::array())) {
      detection.keypoints.push_back({point.at(0), point.at(1)});
    }
  }
  return detections;
}

bool keypoints_agree(const Detection& a, const Detection& b) {
  return std::ranges::equal(a.keypoints, b.keypoints, [&](const Keypoint& p, const Keypoint& q) {
    return std::hypot(p.x - q.x, p.y - q.y) < 0.05F * (a.box.y2 - a.box.y1);
  });
}

struct Tally {
  int compared = 0;
  int swapped = 0;
};

/// Looks for each of `these` that is clear of the threshold among `those`.
void find_all(const std::vector<Detection>& these, const std::vector<Detection>& those,
              float threshold, const Tolerance& tolerance, Tally& tally) {
  for (const Detection& wanted : these) {
    if (wanted.score < threshold + tolerance.score) continue;
    const auto has_match = [&](float iou, bool with_keypoints) {
      return std::ranges::any_of(those, [&](const Detection& other) {
        return other.class_id == wanted.class_id && other.label == wanted.label &&
               std::abs(other.score - wanted.score) <= tolerance.score &&
               upright_iou(outline_of(other), outline_of(wanted)) >= iou &&
               (!with_keypoints || keypoints_agree(wanted, other));
      });
    };
    ++tally.compared;
    if (has_match(tolerance.iou, true)) continue;
    ++tally.swapped;
    EXPECT_TRUE(has_match(0.45F, false))
        << wanted.label << " " << wanted.score << " at " << wanted.box.x1 << ", " << wanted.box.y1;
  }
}

class Expected : public testing::TestWithParam<Case> {};

TEST_P(Expected, MatchesOnEveryPhoto) {
  BESRA_SKIP_WITHOUT_SHARED();
  const auto& [name, tolerance, device] = GetParam();
  const fs::path data = test::shared_folder() / "data";
  const auto expected = nlohmann::json::parse(read_text(data / "expected" / (name + ".json")));
  std::optional<Detector> detector;
  try {
    const std::string file = expected.at("files").at("model");
    detector.emplace(data / "models" / name / file, Options{.device = device});
  } catch (const Error& error) {
    if (device == "cpu" || error.code() != ErrorCode::kDeviceUnavailable) throw;
    GTEST_SKIP() << error.what();
  }
  const float threshold = expected.at("score_threshold");
  DetectOptions options{.score = threshold};
  if (!expected.at("nms_iou").is_null()) options.iou = expected.at("nms_iou");

  Tally tally;
  for (const auto& [path, photo] : expected.at("photos").items()) {
    SCOPED_TRACE(path);
    const Detections found = detector->detect(read_image(data / path), options);
    EXPECT_EQ(found.width, photo.at("width").get<int>());
    EXPECT_EQ(found.height, photo.at("height").get<int>());
    find_all(detections_in(photo), found.items, threshold, tolerance, tally);
    SCOPED_TRACE("found, but not expected");
    find_all(found.items, detections_in(photo), threshold, tolerance, tally);
  }
  EXPECT_GT(tally.compared, 0);
  EXPECT_LE(tally.swapped, tolerance.swapped * static_cast<float>(tally.compared));
  EXPECT_EQ(detector->detect(Image(640, 480), options).size(), 0) << "in a black picture";
}

INSTANTIATE_TEST_SUITE_P(Models, Expected, testing::ValuesIn(cases()), [](const auto& row) {
  std::string name = row.param.model + "_" + row.param.device;
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return name;
});

}  // namespace
}  // namespace besra
