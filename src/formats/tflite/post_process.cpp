#include "formats/tflite/post_process.hpp"

#include <flatbuffers/flexbuffers.h>

namespace besra::tflite {

PostProcess write_post_process(Writer& w, Head& head, Tensors& tensors,
                               const std::vector<int>& inputs, std::string_view options) {
  require(inputs.size() == 3, "takes boxes, scores and anchors, not {} inputs", inputs.size());
  const std::vector<std::uint8_t> aligned(options.begin(), options.end());
  std::vector<std::uint8_t> visited;
  require(flexbuffers::VerifyBuffer(aligned.data(), aligned.size(), &visited),
          "its options are damaged");
  const flexbuffers::Map map = flexbuffers::GetRoot(aligned).AsMap();
  const auto needed = [&](const char* name) {
    require(map[name].IsNumeric(), "needs the option {}", name);
    return map[name];
  };
  const bool regular = map["use_regular_nms"].AsBool();
  require(regular || needed("max_classes_per_detection").AsInt32() == 1, ErrorCode::kUnsupported,
          "Besra reads only one class for each detection, unless use_regular_nms is set");

  const Shape score_shape = tensors.shape(inputs[1]);
  const int64_t classes = needed("num_classes").AsInt32();
  const int64_t background = score_shape.empty() ? -1 : score_shape.back() - classes;
  require(classes > 0 && (background == 0 || background == 1),
          "scores of the shape {} do not fit {} classes", score_shape, classes);
  std::string scores = tensors.real(inputs[1]);
  if (background == 1) scores = w.slice(scores, 2, 1);

  std::vector<float> factors;
  for (const char* name : {"y_scale", "x_scale", "h_scale", "w_scale"}) {
    factors.push_back(1 / needed(name).AsFloat());
  }
  const std::string offsets =
      w.add("Mul", {w.slice(tensors.real(inputs[0]), 2, 0, 4), w.floats(factors)});
  const std::string anchors = w.reshape(tensors.real(inputs[2]), {-1, 4});
  const std::string boxes =
      ssd::decode_center_size(w, offsets, w.slice(anchors, 1, 0, 2), w.slice(anchors, 1, 2, 4));

  const int total = needed("max_detections").AsInt32();
  const flexbuffers::Reference per_class = map["detections_per_class"];
  const int most_of_a_class = per_class.IsNull() ? 100 : per_class.AsInt32();
  const ssd::Suppression rule{
      .across_classes = !regular,
      // A score that equals the threshold passes here, and quantised ones often do.
      .score = std::nextafter(needed("nms_score_threshold").AsFloat(), -1.0F),
      .iou = needed("nms_iou_threshold").AsFloat(),
      .per_class = regular ? std::min(total, most_of_a_class) : total,
      .total = total};
  return {ssd::write_padded_detections(w, head, rule, boxes, scores), rule};
}

}  // namespace besra::tflite
