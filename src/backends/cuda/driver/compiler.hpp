#pragma once

// NVRTC, which works without a GPU or a driver.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backends/cuda/driver/cache.hpp"
#include "backends/cuda/driver/launch.hpp"

namespace besra::cuda {

struct EmbeddedFile {
  const char* path;  ///< From src/, as in an #include.
  const char* text;
};

/// All that a kernel can include: this folder's .cu and .cuh files, and the headers that the host
/// shares with them. The toolkit's headers are not among them, since users need not have those.
std::span<const EmbeddedFile> embedded_files();

/// Changes with NVRTC's version and any embedded file.
const std::string& toolchain_fingerprint();
/// The embedded files that a kernel's text includes, directly or through others.
std::vector<const EmbeddedFile*> included_files(std::string_view text);

struct Cubin {
  std::string code;
  std::string log;  ///< Warnings, registers and spills; empty if the code came from the cache.
};

/// The newest compute capability up to this one that NVRTC knows.
int nearest_capability(int capability);

/// PTX is for a newer GPU, whose driver translates it.
enum class CodeForm { kMachineCode, kPtx };

/// Compiles for a compute capability (90 means sm_90a), past the cache. Throws kInternal with the
/// compiler's messages.
Cubin compile_kernel(const KernelSource& source, int capability,
                     CodeForm form = CodeForm::kMachineCode);

/// The same for many, in parallel and through the cache on disk.
std::vector<Cubin> compile_kernels(std::span<const KernelSource> sources, int capability,
                                   CodeForm form = CodeForm::kMachineCode);

}  // namespace besra::cuda
