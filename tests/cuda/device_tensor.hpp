#pragma once

#include "backends/cuda/run/gpu.hpp"

namespace besra::test {

/// A copy in the current GPU's memory, as a caller of enqueue() would have it.
inline Tensor to_device(const Tensor& tensor) {
  const auto memory = std::make_shared<cuda::DeviceMemory>(tensor.byte_size());
  const cuda::Stream stream;
  stream.upload(memory->address(), cuda::bytes_in(tensor));
  stream.synchronize();
  return Tensor::borrow(tensor.dtype(), tensor.shape(), cuda::as_pointer<void>(memory->address()),
                        memory);
}

inline Tensor to_host(const Tensor& tensor, const cuda::Stream& stream) {
  Tensor copy(tensor.dtype(), tensor.shape());
  stream.download(cuda::bytes_in(copy), reinterpret_cast<cuda::Address>(tensor.data()));
  stream.synchronize();
  return copy;
}

}  // namespace besra::test
