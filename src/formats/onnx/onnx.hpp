#pragma once

#include "core/file.hpp"
#include "detect/model.hpp"

namespace besra {

/// Reads an ONNX model. External data must lie within `folder`; an empty path allows none.
Model read_onnx(const Bytes& bytes, const fs::path& folder);

}  // namespace besra
