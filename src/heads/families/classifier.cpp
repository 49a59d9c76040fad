// Plain classifiers: one score for each class, and no box.

#include "heads/families/families.hpp"
#include "heads/inputs.hpp"
#include "heads/table.hpp"
#include "heads/traits.hpp"

namespace besra::heads {

std::optional<HeadSpec> read_classifier(LoweredModel& lowered) {
  const std::vector<ValueId> outputs = lowered.outputs();
  if (outputs.size() != 1) return std::nullopt;
  const TensorType type = lowered.graph.type(outputs[0]);
  const int64_t classes = type.size();
  if (type.dtype != DType::kF32 || classes < 2 || type.shape[type.rank() > 1 ? 1 : 0] != classes) {
    return std::nullopt;
  }
  // A detector may end in one row, such as that of its best box.
  const bool searches = contains<op::TopK>(lowered.graph) || contains<op::Nms>(lowered.graph) ||
                        contains<op::Compact>(lowered.graph);
  if (searches && !Tracer(lowered.graph, Loosely{}).picks({outputs[0], 0}).empty())
    return std::nullopt;

  // Ultralytics scales to the input's size and leaves out the statistics; torchvision's recipe
  // scales to 256 for a crop of 224.
  const bool ultralytics = lowered.metadata("task") == "classify";
  HeadSpec spec = spec_of("classifier");
  Preprocess& preprocess = spec.preprocess;
  if (image_input(lowered.model).size != Size{}) preprocess.size = lowered.input;
  const int side = std::max(preprocess.size.width, preprocess.size.height);
  preprocess.short_side = ultralytics ? side : side * 8 / 7;
  if (ultralytics) {
    preprocess.mean.fill(0);
    preprocess.std.fill(255);
  }
  // A calibration takes the output as it is, even where that holds logits.
  const bool finished = lowered.model.head.score_calibration ||
                        is_probability(Tracer(lowered.graph), {outputs[0], 0});
  spec.decoding.classes = static_cast<int>(classes);
  spec.decoding.add(
      {.classes = {.output = outputs[0], .squash = finished ? Field::kAsIs : Field::kSoftmax},
       .class_channels = spec.decoding.classes});
  return spec;
}

}  // namespace besra::heads
