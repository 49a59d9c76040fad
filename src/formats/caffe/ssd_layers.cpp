#include "formats/caffe/layers.hpp"
#include "formats/ssd/output.hpp"
#include "formats/ssd/priors.hpp"

namespace besra::caffe {
namespace {

using protobuf::Message;

Blobs prior_box(LayerContext& c) {
  require(c.bottoms.size() == 2, "needs a feature map and the image");
  c.refuse({"fixed_size", "fixed_ratio", "density", "offset_h", "offset_w", "scale_all_sizes"});
  const Message& p = c.param;
  const float step = p.real("step");
  const float side = p.real("img_size");
  const ssd::PriorBox layer{.min_sizes = p.reals("min_size"),
                            .max_sizes = p.reals("max_size"),
                            .aspect_ratios = p.reals("aspect_ratio"),
                            .flip = p.flag("flip", true),
                            .widths = p.reals("width"),
                            .heights = p.reals("height"),
                            .clip = p.flag("clip"),
                            .variances = p.reals("variance"),
                            .step = {p.real("step_w", step), p.real("step_h", step)},
                            .image = {p.real("img_w", side), p.real("img_h", side)},
                            .offset = p.real("offset", 0.5F)};
  return {{ssd::write_priors(c.w, layer, c.x(), c.bottoms[1].value, 2), 3}};
}

Blobs detection_output(LayerContext& c) {
  const Message& p = c.param;
  const Message nms = p.message("nms_param");
  require(p.flag("share_location", true), ErrorCode::kUnsupported,
          "Besra lacks a box for each class (share_location: false)");
  require(p.flag("normalized_bbox", true), ErrorCode::kUnsupported,
          "Besra lacks boxes in pixels (normalized_bbox: false)");
  require(nms.real("eta", 1) == 1, ErrorCode::kUnsupported, "Besra lacks adaptive NMS (eta)");
  const int coding = p.choice("code_type", {"", "CORNER", "CENTER_SIZE", "CORNER_SIZE"}, 1);
  const ssd::DetectionOutput layer{
      .classes = p.integer("num_classes"),
      .background = p.integer("background_label_id"),
      .coding = static_cast<ssd::DetectionOutput::Coding>(std::max(coding - 1, 0)),
      .variance_in_target = p.flag("variance_encoded_in_target"),
      .clip = p.flag("clip"),
      .suppression = {.score = p.real("confidence_threshold"),
                      .iou = nms.real("nms_threshold", 0.3F),
                      .total = p.integer("keep_top_k"),
                      .top_k = nms.integer("top_k")}};
  Names inputs = c.values();
  require(inputs.size() >= 3, "needs offsets, scores and priors as its bottoms");
  // A fourth bottom is the image, for drawing on.
  if (inputs.size() == 4) inputs.pop_back();
  return {{ssd::write_detection_output(c.w, c.head, layer, inputs)}};
}

}  // namespace

std::span<const LayerKind> ssd_layers() {
  static constexpr LayerKind kKinds[] = {
      {"detectionoutput", "detection_output_param", detection_output},
      {"priorbox", "prior_box_param", prior_box},
  };
  return kKinds;
}

}  // namespace besra::caffe
