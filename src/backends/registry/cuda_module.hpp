#pragma once

#include "backends/cuda/module.hpp"

namespace besra {

/// Loads the module on first use, for good. Throws kDeviceUnavailable.
const CudaModule& cuda_module();

}  // namespace besra
