#pragma once

#include "detect/model.hpp"
#include "formats/model_files.hpp"

namespace besra {

/// Reads a frozen graph, with OpenCV's text graph for it if there is one. `files` may name either.
Model read_tensorflow(const ModelFiles& files);

}  // namespace besra
