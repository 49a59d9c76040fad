// DETR and YOLOS: for each query, logits whose last class means "nothing", and a box in fractions.

#include "heads/families/families.hpp"
#include "heads/table.hpp"

namespace besra::heads {

std::optional<Reading> read_detr(Subject& subject) {
  const Tracer tracer(subject.graph);
  Table logits;
  Table boxes;
  for (const ValueId output : subject.outputs()) {
    const auto table = as_table(subject.graph, output);
    if (!table) continue;
    if (table->columns == 4 && is_probability(tracer, table->at(0, 0))) {
      if (!boxes.exists()) boxes = *table;
    } else if (!logits.exists()) {
      logits = *table;
    }
  }
  if (!boxes.exists() || logits.rows != boxes.rows || logits.columns < 2) return std::nullopt;
  // Detectors with deformable attention have the same outputs, but their scores are sigmoids.
  const bool deformable = std::ranges::any_of(subject.graph.nodes(), [](const Node& node) {
    return node.as<op::GridSample>() != nullptr || node.as<op::TopK>() != nullptr;
  });
  if (deformable && !subject.named) return std::nullopt;

  const int classes = static_cast<int>(logits.columns) - 1;
  Reading reading{
      .defaults = {.score = 0.5F, .nms = NmsMode::kNone},
      .preprocess = with_imagenet_statistics({.short_side = 800,
                                              .long_side_limit = 1333,
                                              .resize = ResizeMode::kStretch,
                                              .interpolation = Interpolation::kAntialias})};
  reading.decoding.classes = classes;
  reading.decoding.add(
      {.columns = static_cast<int>(logits.rows),
       .classes =
           logits.field(is_probability(tracer, logits.at(0, 0)) ? Field::kAsIs : Field::kSoftmax),
       .class_channels = classes + 1,
       .background = classes,
       .boxes = boxes.field(),
       .box_coding = {.form = BoxCoding::kCenterSize}},
      fractions_of(subject.input));
  return reading;
}

}  // namespace besra::heads
