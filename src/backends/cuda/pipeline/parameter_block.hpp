#pragma once

#include <cstring>
#include <vector>

#include "backends/cuda/driver/kernels.hpp"

namespace besra::cuda {

KernelSource deliver_kernel();

/// Memory on the device that is rewritten between runs of a graph. The bytes travel as arguments of
/// a kernel, so they keep their place in the stream, and the host neither waits nor keeps a buffer.
class ParameterBlock {
 public:
  ParameterBlock() = default;
  ParameterBlock(Kernels& kernels, std::size_t bytes);

  Address address() const { return memory_.address(); }

  template <class T>
  void set(std::size_t offset, std::span<const T> values) {
    if (!values.empty()) std::memcpy(&wanted_[offset], values.data(), values.size_bytes());
  }
  /// Sends the parts that have changed.
  void deliver(const Stream& stream);

 private:
  Kernels* kernels_ = nullptr;
  std::vector<std::byte> wanted_;
  std::vector<std::vector<std::byte>> sent_;  ///< By parcel.
  DeviceMemory memory_;
};

}  // namespace besra::cuda
