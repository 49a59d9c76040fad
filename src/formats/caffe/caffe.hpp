#pragma once

#include "detect/model.hpp"
#include "formats/model_files.hpp"

namespace besra {

/// Reads a deploy prototxt and its caffemodel. Errors name the file at fault.
Model read_caffe(const ModelFile& prototxt, const ModelFile& caffemodel);

}  // namespace besra
