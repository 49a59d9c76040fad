#pragma once

#include "formats/ssd/output.hpp"
#include "formats/tflite/tensors.hpp"

namespace besra::tflite {

struct PostProcess {
  Names results;
  ssd::Suppression rule;
};

/// Writes TFLite_Detection_PostProcess, whose `options` are a FlexBuffer.
PostProcess write_post_process(Writer& writer, Head& head, Tensors& tensors,
                               const std::vector<int>& inputs, std::string_view options);

}  // namespace besra::tflite
