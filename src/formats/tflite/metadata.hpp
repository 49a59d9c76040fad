#pragma once

#include "detect/model.hpp"
#include "formats/tflite/flat_table.hpp"

namespace besra::tflite {

/// Takes the input's normalisation from the model's metadata, and labels and Ultralytics' settings
/// from the ZIP archive at the end of its file.
void adopt_metadata(Model& model, const FlatTable& root, std::string_view file);

}  // namespace besra::tflite
