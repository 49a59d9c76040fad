#pragma once

#include "core/file.hpp"
#include "detect/model.hpp"

namespace besra {

/// Reads a TensorFlow Lite (LiteRT) model, with the labels and metadata that are packed in it.
Model read_tflite(const Bytes& bytes);

}  // namespace besra
