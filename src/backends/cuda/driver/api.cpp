#include "backends/cuda/driver/api.hpp"

#include <dlfcn.h>

#include "core/error.hpp"

namespace besra::cuda {
namespace {

const char* describe(const Driver& functions, CUresult result) {
  const char* text = nullptr;
  return functions.cuGetErrorString(result, &text) == CUDA_SUCCESS ? text : "unknown error";
}

Driver load_driver() {
  void* library = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail(ErrorCode::kDeviceUnavailable, "no NVIDIA driver is installed ({})", ::dlerror());
  }
  Driver functions;
  // The header renames functions to their current versions, hence the second expansion.
#define BESRA_QUOTE(name) #name
#define BESRA_LOOK_UP(name) \
  look_up(library, "the NVIDIA driver", BESRA_QUOTE(name), functions.name);
  BESRA_DRIVER_FUNCTIONS(BESRA_LOOK_UP)
#undef BESRA_LOOK_UP
#undef BESRA_QUOTE
  const CUresult started = functions.cuInit(0);
  require(started == CUDA_SUCCESS, ErrorCode::kDeviceUnavailable,
          "the NVIDIA driver did not start: {}", describe(functions, started));
  int version = 0;
  functions.cuDriverGetVersion(&version);
  require(version / 1000 >= CUDA_VERSION / 1000, ErrorCode::kDeviceUnavailable,
          "the NVIDIA driver is for CUDA {}, and this build needs one for CUDA {}", version / 1000,
          CUDA_VERSION / 1000);
  return functions;
}

ErrorCode code_for(CUresult result) {
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
      return ErrorCode::kOutOfMemory;
    case CUDA_ERROR_NO_DEVICE:
    case CUDA_ERROR_INVALID_DEVICE:
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
    case CUDA_ERROR_DEVICE_NOT_LICENSED:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_SYSTEM_NOT_READY:
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
      return ErrorCode::kDeviceUnavailable;
    // After any of these, every later call in the context fails too.
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
#if CUDA_VERSION >= 12080
    case CUDA_ERROR_CONTAINED:
#endif
    case CUDA_ERROR_DEINITIALIZED:
    case CUDA_ERROR_UNKNOWN:
      return ErrorCode::kDeviceLost;
    default:
      return ErrorCode::kInternal;
  }
}

}  // namespace

void* find_symbol(void* library, std::string_view title, const char* name) {
  void* symbol = ::dlsym(library, name);
  require(symbol != nullptr, ErrorCode::kDeviceUnavailable,
          "{} is too old for CUDA {}.{}: it lacks {}", title, CUDA_VERSION / 1000,
          CUDA_VERSION % 1000 / 10, name);
  return symbol;
}

const Driver& driver() {
  static Driver functions = load_driver();
  return functions;
}

void check(CUresult result, std::string_view action) {
  if (result == CUDA_SUCCESS) return;
  fail(code_for(result), "CUDA: {}: {}", action, describe(driver(), result));
}

}  // namespace besra::cuda
