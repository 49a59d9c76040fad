#pragma once

#include <string_view>

#include "besra/api.hpp"
#include "besra/tensor.hpp"

namespace besra {

/// Zeroed elements in page-locked host memory, from which a GPU reads images and tensors where they
/// lie. It is slow to allocate, so keep it from call to call. `device` is as in Options, and for
/// "cpu" the memory is ordinary.
BESRA_API Tensor pinned(DType dtype, Shape shape, std::string_view device = "cuda");

}  // namespace besra
