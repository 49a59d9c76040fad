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
  const Size crop = image_input(subject.model).size == Size{} ? Size{224, 224} : subject.input;
  const int side = std::max(crop.width, crop.height);
  const Preprocess preprocess{.size = crop,
                              .short_side = ultralytics ? side : side * 8 / 7,
                              .center_crop = true,
                              .resize = ResizeMode::kStretch,
                              .rounding = Preprocess::Rounding::kDown,
                              .interpolation = Interpolation::kAntialias};
  Reading reading{
      .defaults = {.score = 0, .max_detections = 5, .nms = NmsMode::kNone, .multi_label = true},
      .preprocess = ultralytics ? preprocess : with_imagenet_statistics(preprocess)};
  if (!ultralytics && !subject.model.preprocess) {
    reading.notes.emplace_back("pre-processing: assumed to be torchvision's for ImageNet");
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
