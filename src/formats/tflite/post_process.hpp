#pragma once

#include "detect/head.hpp"
#include "formats/tflite/tensors.hpp"

namespace besra::tflite {

/// Writes TFLite_Detection_PostProcess, whose `options` are a FlexBuffer, and returns its results.
Names write_post_process(Writer& writer, Head& head, Tensors& tensors,
                         const std::vector<int>& inputs, std::string_view options);

}  // namespace besra::tflite
