#pragma once

// What to run, as plain data: planning needs neither a GPU nor a driver.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "backends/cuda/driver/device_info.hpp"

namespace besra::cuda {

using Address = std::uint64_t;  ///< In a GPU's memory.

/// For kernels' arguments and other people's code. The host cannot follow it.
template <class T>
T* as_pointer(Address address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// One translation unit, typically a few definitions and the #include of an embedded file.
struct KernelSource {
  std::string entry;  ///< The name of its extern "C" kernel.
  std::string text;
  bool rounds_as_host = false;  ///< No multiplication is fused with an addition.
  auto operator<=>(const KernelSource&) const = default;
};

/// A kernel's parameters, in order. An Address stands for a pointer.
class Arguments {
 public:
  Arguments() = default;
  template <class... Values>
  static Arguments of(const Values&... values) {
    Arguments arguments;
    (arguments.add(values), ...);
    return arguments;
  }

  template <class T>
  void add(const T& value) {
    static_assert(std::is_trivially_copyable_v<T>);
    add_bytes(std::as_bytes(std::span(&value, 1)));
  }
  void add_bytes(std::span<const std::byte> bytes) {
    values_.emplace_back(bytes.begin(), bytes.end());
  }

  /// As the driver takes them. They last as long as this object.
  std::vector<void*> pointers() const {
    std::vector<void*> pointers;
    pointers.reserve(values_.size());
    for (const auto& value : values_) pointers.push_back(const_cast<std::byte*>(value.data()));
    return pointers;
  }

 private:
  std::vector<std::vector<std::byte>> values_;
};

struct Dim3 {
  std::int64_t x = 1, y = 1, z = 1;
  std::int64_t count() const { return x * y * z; }
};

struct Launch {
  KernelSource kernel;
  Dim3 grid;
  Dim3 block;
  Dim3 cluster;
  int shared_bytes = 0;  ///< Dynamic.
  Arguments arguments;
  /// Programmatic dependent launch: the kernel may start before the one that it follows has ended.
  /// Each block must then call await_inputs() before it ends, or touches anything but constants.
  bool programmatic = false;
  /// If it is given, the launch is programmatic too on a device that finds this brief.
  std::optional<Work> work;
  /// It is off the longest path, so its blocks give way to those of the other launches.
  bool has_slack = false;
  /// Takes the place of all the above: someone else's code, which puts its work on a CUstream.
  std::function<void(void* stream)> foreign;
};

}  // namespace besra::cuda
