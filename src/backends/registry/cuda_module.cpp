#include "backends/registry/cuda_module.hpp"

#include "core/module.hpp"

namespace besra {

const CudaModule& cuda_module() {
  static const auto& loaded =
      load_module<CudaModule>({.name = "cuda",
                               .title = "CUDA back end",
                               .to_build = "build it where the CUDA toolkit is installed",
                               .to_load = "NVIDIA's libnvrtc"});
  return loaded;
}

}  // namespace besra
