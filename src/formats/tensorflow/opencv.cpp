// OpenCV's text graphs replace a detector's post-processing with the layers of Caffe's SSD fork.

#include "formats/ssd/output.hpp"
#include "formats/ssd/priors.hpp"
#include "formats/tensorflow/operation.hpp"

namespace besra::tensorflow {
namespace {

using T = Translator&;
using Op = const Operation&;

Names prior_box(T t, Op op) {
  require(!op.has("offset_h") && !op.has("offset_w"), ErrorCode::kUnsupported,
          "Besra lacks offset_h and offset_w");
  const float step = op.real("step");
  const ssd::PriorBox layer{.min_sizes = op.reals("min_size"),
                            .max_sizes = op.reals("max_size"),
                            .aspect_ratios = op.reals("aspect_ratio"),
                            .flip = op.flag("flip", true),
                            .widths = op.reals("width"),
                            .heights = op.reals("height"),
                            .clip = op.flag("clip"),
                            .variances = op.reals("variance"),
                            .step = {op.real("step_w", step), op.real("step_h", step)},
                            .offset = op.real("offset", 0.5F)};
  return {ssd::write_priors(t.w, layer, op[0], op[1], 1)};
}

Names detection_output(T t, Op op) {
  const std::string coding = op.text("code_type", "CORNER");
  require(op.flag("share_location", true) && op.flag("normalized_bbox", true) &&
              (coding == "CORNER" || coding == "CENTER_SIZE"),
          ErrorCode::kUnsupported,
          "Besra reads only shared, normalised boxes, coded as CORNER or CENTER_SIZE");
  const ssd::DetectionOutput layer{.classes = op.integer("num_classes"),
                                   .background = op.integer("background_label_id"),
                                   .coding = coding == "CORNER" ? ssd::DetectionOutput::kCorner
                                                                : ssd::DetectionOutput::kCenterSize,
                                   .variance_in_target = op.flag("variance_encoded_in_target"),
                                   .y_first = op.flag("loc_pred_transposed"),
                                   .clip = op.flag("clip"),
                                   .suppression = {.score = op.real("confidence_threshold"),
                                                   .iou = op.real("nms_threshold", 0.3F),
                                                   .total = op.integer("keep_top_k"),
                                                   .top_k = op.integer("top_k")}};
  return {ssd::write_detection_output(t.w, t.head, layer, op.inputs)};
}

}  // namespace

std::span<const OperationKind> opencv_operations() {
  static constexpr OperationKind kKinds[] = {
      {"DetectionOutput", detection_output},
      {"Flatten", [](T t, Op op) { return Names{t.w.add("Flatten", {op[0]})}; }},
      {"PriorBox", prior_box},
  };
  return kKinds;
}

}  // namespace besra::tensorflow
