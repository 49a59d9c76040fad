#include "besra/pinned.hpp"

#include "backends/registry/cuda_module.hpp"
#include "core/device.hpp"

namespace besra {

Tensor pinned(DType dtype, Shape shape, std::string_view device) {
  const std::optional<int> gpu = parse_device(device);
  return gpu ? cuda_module().make_pinned({dtype, std::move(shape)}, *gpu)
             : Tensor(dtype, std::move(shape));
}

}  // namespace besra
