#pragma once

#include <cuda.h>

#include <string_view>

namespace besra::cuda {

// clang-format off
#define BESRA_DRIVER_FUNCTIONS(X)                                                                  \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorString) X(cuDeviceGet) X(cuDeviceGetCount)           \
  X(cuDeviceGetName) X(cuDeviceGetAttribute) X(cuDevicePrimaryCtxRetain)                           \
  X(cuDevicePrimaryCtxRelease) X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuMemAlloc) X(cuMemFree)   \
  X(cuMemHostAlloc) X(cuMemFreeHost) X(cuMemGetInfo) X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync)     \
  X(cuMemcpyDtoDAsync) X(cuMemsetD8Async) X(cuPointerGetAttribute) X(cuStreamCreateWithPriority)   \
  X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamWaitEvent) X(cuEventCreate)                  \
  X(cuEventDestroy) X(cuEventRecord) X(cuEventSynchronize) X(cuEventElapsedTime)                   \
  X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncSetAttribute)               \
  X(cuLaunchKernelEx) X(cuTensorMapEncodeTiled) X(cuTensorMapEncodeIm2col) X(cuGraphCreate)        \
  X(cuGraphDestroy) X(cuGraphAddKernelNode) X(cuGraphKernelNodeSetAttribute)                       \
  X(cuGraphAddDependencies_v2) X(cuGraphInstantiateWithFlags) X(cuGraphExecDestroy)                \
  X(cuGraphLaunch) X(cuGraphAddChildGraphNode) X(cuStreamBeginCapture) X(cuStreamEndCapture)       \
  X(cuStreamIsCapturing) X(cuStreamGetPriority) X(cuOccupancyMaxPotentialClusterSize) X(cuOccupancyMaxActiveClusters)   \
  X(cuThreadExchangeStreamCaptureMode) X(cuMemcpy2DAsync)
// clang-format on

/// The driver's functions. They are looked up at run time, so that planning and compiling work on
/// a machine that has no driver.
struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define BESRA_DECLARE(name) decltype(&::name) name = nullptr;
  BESRA_DRIVER_FUNCTIONS(BESRA_DECLARE)
#undef BESRA_DECLARE
};

/// In a library from dlopen(), which errors call `title`. Throws kDeviceUnavailable.
void* find_symbol(void* library, std::string_view title, const char* name);

template <class Function>
void look_up(void* library, std::string_view title, const char* name, Function& function) {
  function = reinterpret_cast<Function>(find_symbol(library, title, name));
}

/// Loads and starts the driver on first use. Throws kDeviceUnavailable.
const Driver& driver();

/// Throws kOutOfMemory, kDeviceLost, kDeviceUnavailable or kInternal unless `result` is a success.
void check(CUresult result, std::string_view action);

/// Calls a function of the driver and checks its result.
#define BESRA_CU(function, ...) \
  ::besra::cuda::check(::besra::cuda::driver().function(__VA_ARGS__), #function)

}  // namespace besra::cuda
