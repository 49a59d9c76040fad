#pragma once

// What every C function does: it checks pointers, reads structs by their size, and lets no
// exception out.

#include <cstddef>
#include <span>
#include <vector>

#include "besra/besra.h"
#include "core/error.hpp"

namespace besra::c_api {

/// Call inside a catch block: keeps the exception's message for besra_last_error().
besra_status record_failure() noexcept;

template <class Action>
besra_status guarded(Action&& action) noexcept {
  try {
    action();
    return BESRA_OK;
  } catch (...) {
    return record_failure();
  }
}

template <class T>
T* not_null(T* pointer, std::string_view name) {
  require(pointer != nullptr, ErrorCode::kInvalidArgument, "`{}` is null", name);
  return pointer;
}
/// The argument, which must not be null.
#define BESRA_GIVEN(argument) ::besra::c_api::not_null(argument, #argument)

/// Sets `*result` to what `make` returns, or to null if that throws.
template <class T, class Make>
besra_status create(T** result, Make&& make) noexcept {
  return guarded([&] {
    *BESRA_GIVEN(result) = nullptr;
    *result = make();
  });
}

/// An array that may be null only if it is empty.
template <class T>
std::span<T> array_of(T* first, std::size_t count, std::string_view name) {
  return {count == 0 ? first : not_null(first, name), count};
}

inline std::span<const std::byte> bytes_at(const void* data, std::size_t size,
                                           std::string_view name) {
  return array_of(static_cast<const std::byte*>(data), size, name);
}

/// Copies a caller's struct, which may be from a later header as long as it sets no later field.
/// It may also have `first_size`, from before it grew; the newer fields are then left as they are.
void read_sized(const void* given, void* copy, std::size_t size, std::size_t first_size,
                std::string_view name);

/// The size that a struct had when it was first released.
template <class Struct>
inline constexpr std::size_t kFirstSize = sizeof(Struct);
template <>
inline constexpr std::size_t kFirstSize<besra_device_detections> =
    offsetof(besra_device_detections, truncated);

template <class Struct>
Struct read_struct(const Struct* given, std::string_view name) {
  Struct copy{};
  read_sized(not_null(given, name), &copy, sizeof copy, kFirstSize<Struct>, name);
  return copy;
}

/// The caller's elements are as far apart as the first says that it is long.
template <class Struct>
std::vector<Struct> read_structs(const Struct* first, std::size_t count, std::string_view name) {
  std::vector<Struct> copies;
  const auto* next = reinterpret_cast<const std::byte*>(first);
  for (; copies.size() < count; next += first->struct_size) {
    copies.push_back(read_struct(reinterpret_cast<const Struct*>(next), name));
  }
  return copies;
}

}  // namespace besra::c_api
