#pragma once

// TFLite's built-in operators as TensorFlow's operations.

#include "formats/tensorflow/operation.hpp"
#include "formats/tflite/flatbuffer.hpp"
#include "tflite_model_generated.h"

namespace besra::tflite {

struct Builtin {
  std::string_view type;
  /// Its results are elements of its inputs, so it needs no rounding of its own.
  bool moves = false;
};

/// Throws kUnsupported for an operator that Besra lacks.
const Builtin& builtin_of(int code);

/// The options under TensorFlow's names. The fused activation is "activation".
Attributes attributes_of(const schema::Operator& entry);

}  // namespace besra::tflite
