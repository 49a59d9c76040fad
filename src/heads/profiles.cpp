#include "heads/profiles.hpp"

namespace besra::heads {
namespace {

Preprocess with_bgr_imagenet_statistics(Preprocess preprocess) {
  preprocess = with_imagenet_statistics(preprocess);
  preprocess.color = ColorOrder::kBgr;
  std::ranges::reverse(preprocess.mean);
  std::ranges::reverse(preprocess.std);
  return preprocess;
}

Preprocess with_clip_statistics(Preprocess preprocess) {
  preprocess.mean = {0.48145466F * 255, 0.4578275F * 255, 0.40821073F * 255};
  preprocess.std = {0.26862954F * 255, 0.26130258F * 255, 0.27577711F * 255};
  return preprocess;
}

/// Makes the padding zero after normalising.
Preprocess padded_with_mean(Preprocess preprocess) {
  preprocess.pad = preprocess.mean;
  return preprocess;
}

std::vector<Profile> make_profiles() {
  using enum Profile::Boxes;
  using enum ResizeMode;
  using enum Interpolation;
  constexpr auto kDown = Preprocess::Rounding::kDown;

  const std::vector<Anchors> yolov5_anchors{{{10, 13}, {16, 30}, {33, 23}},
                                            {{30, 61}, {62, 45}, {59, 119}},
                                            {{116, 90}, {156, 198}, {373, 326}}};
  const std::vector<Anchors> yolov7_anchors{{{12, 16}, {19, 36}, {40, 28}},
                                            {{36, 75}, {76, 55}, {72, 146}},
                                            {{142, 110}, {192, 243}, {459, 401}}};
  const std::vector<Anchors> p6_anchors{{{19, 27}, {44, 40}, {38, 94}},
                                        {{96, 68}, {86, 152}, {180, 137}},
                                        {{140, 301}, {303, 264}, {238, 542}},
                                        {{436, 615}, {739, 380}, {925, 792}}};

  const Preprocess detr = with_imagenet_statistics({.short_side = 800,
                                                    .long_side_limit = 1333,
                                                    .resize = kStretch,
                                                    .rounding = kDown,
                                                    .interpolation = kAntialias});
  const Preprocess rt_detr{.size = {640, 640}, .resize = kStretch, .interpolation = kAntialias};
  const Preprocess paddle{.size = {640, 640}, .resize = kStretch, .interpolation = kBicubic};
  const Preprocess odtk = padded_with_mean(with_imagenet_statistics({.short_side = 800,
                                                                     .long_side_limit = 1333,
                                                                     .size_multiple = 128,
                                                                     .resize = kTopLeft,
                                                                     .rounding = kDown,
                                                                     .interpolation = kAntialias}));

  // Most toolboxes select among all pairs of box and class, so a box may have two classes.
  const auto by_pairs = [](Selection selection) {
    selection.multi_label = true;
    return selection;
  };
  const Selection queries{.score = 0.5F, .nms = NmsMode::kNone};
  const Selection picodet =
      by_pairs({.score = 0.3F, .iou = 0.6F, .top_k = 1000, .max_detections = 100});
  const Selection nanodet = by_pairs({.score = 0.35F, .iou = 0.6F, .max_detections = 100});
  const auto odtk_with = [](Overlap overlap) {
    return Selection{.score = 0.05F,
                     .iou = 0.5F,
                     .top_k = 1000,
                     .top_k_per_level = true,
                     .max_detections = 100,
                     .overlap = overlap,
                     .multi_label = true};
  };

  return {
      {.name = "yolov3", .boxes = kAnchors, .anchor_sets = {yolov5_anchors}},
      {.name = "yolov5", .boxes = kAnchors, .anchor_sets = {yolov5_anchors, p6_anchors}},
      {.name = "yolov7", .boxes = kAnchors, .anchor_sets = {yolov7_anchors, p6_anchors}},
      {.name = "yolov6", .boxes = kDistances},
      {.name = "yolov8", .defaults = {.iou = 0.7F}, .boxes = kDistances},
      {.name = "yolov9", .defaults = {.iou = 0.7F}, .boxes = kDistances},
      {.name = "yolov10", .defaults = {.iou = 0.7F}, .boxes = kDistances},
      {.name = "yolo11", .defaults = {.iou = 0.7F}, .boxes = kDistances},
      {.name = "yolo12", .defaults = {.iou = 0.7F}, .boxes = kDistances},
      {.name = "yolo26", .defaults = {.iou = 0.7F}, .boxes = kDistances, .bins = {1}},
      {.name = "yolo-nas", .defaults = {.iou = 0.7F}, .boxes = kDistances, .bins = {17}},
      {.name = "yolox",
       .preprocess = {.size = {640, 640},
                      .resize = kTopLeft,
                      .rounding = kDown,
                      .color = ColorOrder::kBgr,
                      .std = {1, 1, 1}},
       .boxes = kCell},
      {.name = "damo-yolo",
       .preprocess = {.size = {640, 640}, .resize = kStretch, .std = {1, 1, 1}},
       .defaults = by_pairs({.score = 0.3F, .iou = 0.7F}),
       .boxes = kDistances,
       .point = 0,
       .bins = {8, 17}},

      {.name = "pp-yoloe",
       .preprocess = paddle,
       .defaults = by_pairs({.score = 0.3F, .iou = 0.7F, .top_k = 1000, .max_detections = 100}),
       .boxes = kDistances,
       .bins = {17}},
      {.name = "picodet",
       .preprocess = with_imagenet_statistics(paddle),
       .defaults = picodet,
       .boxes = kDistances,
       .bins = {8}},
      {.name = "paddle", .preprocess = with_imagenet_statistics(paddle), .defaults = picodet},
      {.name = "nanodet",
       .preprocess = with_bgr_imagenet_statistics({.size = {416, 416}, .pad = {0, 0, 0}}),
       .defaults = nanodet,
       .boxes = kDistances,
       .bins = {8, 11}},
      {.name = "nanodet-plus",
       .preprocess =
           with_bgr_imagenet_statistics({.size = {416, 416}, .resize = kStretch, .pad = {0, 0, 0}}),
       .defaults = nanodet,
       .boxes = kDistances,
       .point = 0,
       .bins = {8, 11}},
      {.name = "rtmdet",
       .preprocess = with_bgr_imagenet_statistics({.size = {640, 640}, .resize = kTopLeft}),
       .defaults = by_pairs({.score = 0.3F, .iou = 0.65F, .max_detections = 300}),
       .boxes = kDistances,
       .point = 0,
       .bins = {1}},
      {.name = "mmdetection",
       .preprocess = padded_with_mean(with_imagenet_statistics(
           {.short_side = 800, .long_side_limit = 1333, .size_multiple = 32, .resize = kTopLeft})),
       .defaults = by_pairs({.score = 0.3F, .iou = 0.5F, .max_detections = 100})},
      {.name = "odtk", .preprocess = odtk, .defaults = odtk_with(Overlap::kIou)},
      {.name = "odtk-rotated", .preprocess = odtk, .defaults = odtk_with(Overlap::kPolygon)},
      // The network resizes and normalises, so the picture keeps its size where it can.
      {.name = "torchvision",
       .preprocess = {.resize = kTopLeft, .pad = with_imagenet_statistics({}).mean},
       .defaults = {.score = 0.05F, .iou = 0.5F}},
      {.name = "ssd",
       .preprocess = {.size = {300, 300},
                      .resize = kStretch,
                      .mean = {127.5F, 127.5F, 127.5F},
                      .std = {127.5F, 127.5F, 127.5F}},
       .least_score = 0.25F},

      {.name = "yunet",
       .preprocess = {.long_side_limit = 2048,
                      .size_multiple = 32,
                      .resize = kTopLeft,
                      .rounding = kDown,
                      .color = ColorOrder::kBgr,
                      .pad = {0, 0, 0},
                      .std = {1, 1, 1}},
       .defaults = {.score = 0.6F, .iou = 0.3F, .top_k = 5000},
       .labels = {"face"},
       .boxes = kCell,
       .point = 0},
      {.name = "scrfd",
       .preprocess = {.size = {640, 640},
                      .resize = kTopLeft,
                      .rounding = kDown,
                      .pad = {0, 0, 0},
                      .mean = {127.5F, 127.5F, 127.5F},
                      .std = {128, 128, 128}},
       .defaults = {.score = 0.5F, .iou = 0.4F, .overlap = Overlap::kIouInclusive},
       .labels = {"face"},
       .boxes = kDistances,
       .point = 0,
       .bins = {1}},
      {.name = "ultraface",
       .preprocess = {.size = {320, 240},
                      .resize = kStretch,
                      .mean = {127, 127, 127},
                      .std = {128, 128, 128}},
       .defaults = {.score = 0.6F, .iou = 0.3F},
       .labels = {"background", "face"},
       .anchor_sets = {{{{10, 10}, {16, 16}, {24, 24}},
                        {{32, 32}, {48, 48}},
                        {{64, 64}, {96, 96}},
                        {{128, 128}, {192, 192}, {256, 256}}}}},

      {.name = "detr", .preprocess = detr, .defaults = queries, .boxes = kSoftmaxQueries},
      {.name = "deformable-detr",
       .preprocess = detr,
       .defaults = by_pairs(queries),
       .boxes = kSigmoidQueries},
      {.name = "rt-detr",
       .preprocess = rt_detr,
       .defaults = by_pairs(queries),
       .boxes = kSigmoidQueries},
      {.name = "rf-detr",
       .preprocess = with_imagenet_statistics(rt_detr),
       .defaults = by_pairs(queries),
       .boxes = kSigmoidQueries},

      {.name = "owl-vit",
       .preprocess = with_clip_statistics(
           {.size = {768, 768}, .resize = kStretch, .interpolation = kAntialiasBicubic}),
       .defaults = {.score = 0.1F, .nms = NmsMode::kNone},
       .boxes = kSigmoidQueries},
      {.name = "owlv2",
       .preprocess = with_clip_statistics({.size = {960, 960},
                                           .resize = kTopLeft,
                                           .interpolation = kGaussianScipy,
                                           .pad = {127.5F, 127.5F, 127.5F}}),
       .defaults = {.score = 0.1F, .nms = NmsMode::kNone},
       .boxes = kSigmoidQueries},
      {.name = "grounding-dino",
       .preprocess = detr,
       .defaults = {.score = 0.25F, .nms = NmsMode::kNone},
       .boxes = kSigmoidQueries},

      {.name = "classifier",
       .preprocess = with_imagenet_statistics({.size = {224, 224},
                                               .short_side = 256,
                                               .center_crop = true,
                                               .resize = kStretch,
                                               .rounding = kDown,
                                               .interpolation = kAntialias}),
       .defaults = {.score = 0, .max_detections = 5, .nms = NmsMode::kNone, .multi_label = true}},
  };
}

}  // namespace

std::vector<Anchors> Profile::anchors(std::size_t levels) const {
  for (const std::vector<Anchors>& set : anchor_sets) {
    if (set.size() == levels) return set;
  }
  return {};
}

const std::vector<Profile>& all_profiles() {
  static const std::vector<Profile> profiles = make_profiles();
  return profiles;
}

const Profile& profile_of(std::string_view family) {
  static const Profile plain;
  const auto found = std::ranges::find(all_profiles(), family, &Profile::name);
  return found == all_profiles().end() ? plain : *found;
}

HeadSpec spec_of(std::string_view family) {
  const Profile& profile = profile_of(family);
  return {.defaults = profile.defaults,
          .preprocess = profile.preprocess,
          .family = std::string(family),
          .labels = profile.labels};
}

Preprocess with_imagenet_statistics(Preprocess preprocess) noexcept {
  preprocess.mean = {123.675F, 116.28F, 103.53F};
  preprocess.std = {58.395F, 57.12F, 57.375F};
  return preprocess;
}

}  // namespace besra::heads
