#pragma once

#include "backends/cuda/driver/device.hpp"
#include "core/tensor.hpp"

namespace besra::cuda {

/// Puts arrays one after another.
class ArrayLayout {
 public:
  explicit ArrayLayout(Address start = 0) : start_(start) {}

  /// An array without elements is null.
  template <class T>
  void add(T*& array, int64_t count) {
    constexpr int kAlignment = 128;
    array = count > 0 ? as_pointer<T>(start_ + bytes_) : nullptr;
    bytes_ += round_up(count * int64_t{sizeof(T)}, kAlignment);
  }
  std::size_t bytes() const { return bytes_; }

 private:
  Address start_;
  std::size_t bytes_ = 0;
};

/// Has add_arrays(layout) place its arrays in `memory`. If that must grow, it first waits for
/// `stream`, whose work may be using it.
template <class Memory, class AddArrays>
void lay_out(Memory& memory, const Stream& stream, const AddArrays& add_arrays) {
  ArrayLayout layout(memory.address());
  add_arrays(layout);
  if (layout.bytes() <= memory.size()) return;
  if (memory.size() > 0) stream.synchronize();
  memory = {};
  memory = Memory(layout.bytes());
  // Kernels may load the padding of a struct, and checkers would object.
  if constexpr (std::is_same_v<Memory, DeviceMemory>)
    stream.fill(memory.address(), 0, memory.size());
  layout = ArrayLayout(memory.address());
  add_arrays(layout);
}

}  // namespace besra::cuda
