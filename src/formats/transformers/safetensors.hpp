#pragma once

#include <map>
#include <string>

#include "core/file.hpp"
#include "core/tensor.hpp"

namespace besra {

/// The floating-point tensors of a safetensors file, by name. They keep `bytes` alive.
std::map<std::string, Tensor> read_safetensors(const Bytes& bytes);

}  // namespace besra
