#pragma once

#include <span>

#include "detect/model.hpp"

namespace besra {

/// Gives a resolved model a stored reading for each of the sizes that has none yet, where ONNX's
/// operators can say it.
void store_readings(Model& model, std::span<const Size> sizes);

}  // namespace besra
