#include "formats/caffe/layers.hpp"
#include "formats/ssd/output.hpp"
#include "formats/ssd/priors.hpp"

namespace besra::caffe {
namespace {

Blobs prior_box(LayerContext& c) {
  require(c.bottoms.size() == 2, "needs a feature map and the image");
  const auto& p = c.layer.prior_box_param();
  const ssd::PriorBox layer{
      .min_sizes = vector_of(p.min_size()),
      .max_sizes = vector_of(p.max_size()),
      .aspect_ratios = vector_of(p.aspect_ratio()),
      .flip = p.flip(),
      .widths = vector_of(p.width()),
      .heights = vector_of(p.height()),
      .clip = p.clip(),
      .variances = vector_of(p.variance()),
      .step = {p.has_step_w() ? p.step_w() : p.step(), p.has_step_h() ? p.step_h() : p.step()},
      .image = {p.has_img_w() ? p.img_w() : p.img_size(), p.has_img_h() ? p.img_h() : p.img_size()},
      .offset = p.offset()};
  return {{ssd::write_priors(c.w, layer, c.x(), c.bottoms[1].value, 2), 3}};
}

Blobs detection_output(LayerContext& c) {
  const auto& p = c.layer.detection_output_param();
  const auto& nms = p.nms_param();
  require(p.share_location(), ErrorCode::kUnsupported,
          "Besra lacks a box for each class (share_location: false)");
  require(p.normalized_bbox(), ErrorCode::kUnsupported,
          "Besra lacks boxes in pixels (normalized_bbox: false)");
  require(nms.eta() == 1, ErrorCode::kUnsupported, "Besra lacks adaptive NMS (eta)");
  const ssd::DetectionOutput layer{.classes = p.num_classes(),
                                   .background = p.background_label_id(),
                                   .coding = static_cast<ssd::DetectionOutput::Coding>(
                                       p.code_type() - schema::DetectionOutput::CORNER),
                                   .variance_in_target = p.variance_encoded_in_target(),
                                   .clip = p.clip(),
                                   .suppression = {.score = p.confidence_threshold(),
                                                   .iou = nms.nms_threshold(),
                                                   .total = p.keep_top_k(),
                                                   .top_k = nms.top_k()}};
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
