#pragma once

#include "core/tensor.hpp"

namespace besra {

/// The type that ONNX gives this number, as in Cast's "to". Throws, naming it, if Besra lacks it.
DType dtype_from_onnx(int64_t code);
int64_t onnx_code_of(DType dtype);

}  // namespace besra
