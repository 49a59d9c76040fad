#pragma once

#include "core/file.hpp"
#include "core/tensor.hpp"

namespace besra {

/// Reads a NumPy array of numbers, in either memory order and either byte order.
Tensor read_npy(const fs::path& path);
/// NumPy has no bf16, so that is written as f32.
void write_npy(const fs::path& path, const Tensor& tensor);

}  // namespace besra
