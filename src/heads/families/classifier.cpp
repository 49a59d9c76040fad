// Plain classifiers: one score for each class, and no box.

#include "heads/families/families.hpp"
#include "heads/inputs.hpp"
#include "heads/table.hpp"

namespace besra::heads {

std::optional<Reading> read_classifier(Subject& subject) {
  const std::vector<ValueId> outputs = subject.outputs();
  if (outputs.size() != 1) return std::nullopt;
  const TensorType type = subject.graph.type(outputs[0]);
  const int64_t classes = type.size();
  if (type.dtype != DType::kF32 || classes < 2 || type.shape[type.rank() > 1 ? 1 : 0] != classes) {
    return std::nullopt;
  }

  // Ultralytics scales to the input's size and leaves out the statistics; torchvision's recipe
  // scales to 256 for a crop of 224.
  const bool ultralytics = subject.metadata("task") == "classify";
  Reading reading = reading_of("classifier");
  Preprocess& preprocess = reading.preprocess;
  if (image_input(subject.model).size != Size{}) preprocess.size = subject.input;
  const int side = std::max(preprocess.size.width, preprocess.size.height);
  preprocess.short_side = ultralytics ? side : side * 8 / 7;
  if (ultralytics) {
    preprocess.mean.fill(0);
    preprocess.std.fill(255);
  }
  // A calibration takes the output as it is, even where that holds logits.
  const bool finished = subject.model.head.score_calibration ||
                        is_probability(Tracer(subject.graph), {outputs[0], 0});
  reading.decoding.classes = static_cast<int>(classes);
  reading.decoding.add(
      {.classes = {.output = outputs[0], .squash = finished ? Field::kAsIs : Field::kSoftmax},
       .class_channels = reading.decoding.classes});
  return reading;
}

}  // namespace besra::heads
