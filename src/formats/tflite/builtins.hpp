#pragma once

// TFLite's built-in operators as TensorFlow's operations.

#include "formats/tensorflow/operation.hpp"
#include "formats/tflite/flat_table.hpp"

namespace besra::tflite {

struct Builtin {
  /// One field of an operator's options. They are listed in the order of their slots.
  struct Option {
    enum Type { kSkipped, kByte, kInt, kFloat, kInts };
    const char* name = "";
    Type type = kSkipped;
    int fallback = 0;
  };

  std::string_view type;
  std::vector<Option> options{};
  /// Its results are elements of its inputs, so it needs no rounding of its own.
  bool moves = false;
};

/// Throws kUnsupported for an operator that Besra lacks.
const Builtin& builtin_of(int code);

/// The options under TensorFlow's names. The fused activation is "activation".
Attributes attributes_of(const Builtin& builtin, const FlatTable& options);

}  // namespace besra::tflite
