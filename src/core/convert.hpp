#pragma once

#include "core/tensor.hpp"

namespace besra {

/// What Tensor::to does, between memory that exists already.
void convert_elements(DType from_type, const void* from, DType to_type, void* to, int64_t count);

}  // namespace besra
