#pragma once

#include "formats/ssd/output.hpp"
#include "tflite_model_generated.h"

namespace besra::tflite {

/// Takes the input's normalisation and the scores' calibration and threshold from the model's
/// metadata, and labels and Ultralytics' settings from the ZIP archive at the end of its file.
/// `own_nms` is the rule of its TFLite_Detection_PostProcess, if it has one.
void adopt_metadata(Model& model, const schema::Model& root, std::string_view file,
                    const std::optional<ssd::Suppression>& own_nms);

}  // namespace besra::tflite
