#pragma once

// What the library and its CUDA module know of each other. It needs no CUDA header.

#include <string>
#include <string_view>

#include "besra/log.hpp"
#include "plan/backend.hpp"

namespace besra {

struct CudaModule {
  /// The rest is private to one release, so nothing else may be used unless this matches.
  std::string_view (*version)();
  /// The module has its own copy of the log.
  void (*set_log_callback)(LogCallback);
  std::unique_ptr<Backend> (*make_backend)(const Options&, int gpu);
  /// Throws kDeviceUnavailable unless there is at least one.
  std::vector<std::string> (*describe_gpus)();
  Tensor (*make_pinned)(const TensorType&, int gpu);
};

}  // namespace besra

extern "C" BESRA_API const besra::CudaModule* besra_cuda_module();
