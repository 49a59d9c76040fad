#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "besra/api.hpp"

namespace besra {

/// Element types. A kBool is one byte, 0 or 1.
enum class DType { kF32, kF16, kBf16, kF64, kI8, kU8, kI16, kU16, kI32, kU32, kI64, kU64, kBool };

BESRA_API std::size_t size_of(DType dtype);
/// "f32", "u8", "bool" and so on.
BESRA_API std::string_view name_of(DType dtype);

template <class T>
constexpr DType dtype_of() {
  using U = std::remove_const_t<T>;
  static_assert(std::is_arithmetic_v<U> && sizeof(U) <= 8);
  constexpr bool kSigned = std::is_signed_v<U>;
  if (std::is_same_v<U, bool>) return DType::kBool;
  if (std::is_floating_point_v<U>) return sizeof(U) == 4 ? DType::kF32 : DType::kF64;
  if (sizeof(U) == 1) return kSigned ? DType::kI8 : DType::kU8;
  if (sizeof(U) == 2) return kSigned ? DType::kI16 : DType::kU16;
  if (sizeof(U) == 4) return kSigned ? DType::kI32 : DType::kU32;
  return kSigned ? DType::kI64 : DType::kU64;
}

using Shape = std::vector<std::int64_t>;

/// A dense row-major array in host memory. Copies share the elements.
class BESRA_API Tensor {
 public:
  /// No tensor at all: it converts to false.
  Tensor() = default;
  /// Allocates zeroed elements.
  Tensor(DType dtype, Shape shape);
  /// Uses the caller's memory, which must outlive the tensor unless `owner` keeps it alive.
  static Tensor borrow(DType dtype, Shape shape, void* data,
                       std::shared_ptr<const void> owner = {});
  /// Maps elements from a file descriptor, such as a memfd or a dma-buf, shared with its other
  /// users. It must be open for reading and writing, and may be closed afterwards.
  static Tensor map(DType dtype, Shape shape, int descriptor, std::size_t offset = 0);

  explicit operator bool() const { return data_ != nullptr; }
  /// Whether the elements came by borrow() or map().
  bool is_borrowed() const;
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  /// The number of elements.
  std::int64_t size() const { return size_; }
  std::size_t byte_size() const { return static_cast<std::size_t>(size_) * size_of(dtype_); }
  void* data() const { return data_; }

  /// The elements. Throws unless T is the element type.
  template <class T>
  std::span<T> values() const {
    expect(dtype_of<T>());
    return {static_cast<T*>(data_), static_cast<std::size_t>(size_)};
  }

  /// The same elements under another shape of the same size.
  Tensor reshaped(Shape shape) const;
  /// The elements converted to `dtype`; this tensor itself if that is its type already.
  Tensor to(DType dtype) const;
  Tensor clone() const;

 private:
  void expect(DType dtype) const;

  DType dtype_ = DType::kF32;
  Shape shape_;
  std::int64_t size_ = 0;
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

/// An input or output of a model.
struct TensorInfo {
  std::string name;
  DType dtype = DType::kF32;
  /// -1 marks an extent that is not fixed. An output's may be empty where the model's file does not
  /// state it: a run's tensors always have the true one.
  Shape shape{};
};

}  // namespace besra
