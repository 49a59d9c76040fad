#include "core/tensor.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <system_error>

#include "core/limits.hpp"

namespace besra {
namespace {

struct DTypeFacts {
  std::string_view name;
  std::size_t size;
};

constexpr std::array<DTypeFacts, 13> kDTypes = {{{"f32", 4},
                                                 {"f16", 2},
                                                 {"bf16", 2},
                                                 {"f64", 8},
                                                 {"i8", 1},
                                                 {"u8", 1},
                                                 {"i16", 2},
                                                 {"u16", 2},
                                                 {"i32", 4},
                                                 {"u32", 4},
                                                 {"i64", 8},
                                                 {"u64", 8},
                                                 {"bool", 1}}};

constexpr std::size_t kCacheLine = 64;

struct Free {
  void operator()(void* elements) const { std::free(elements); }
};

}  // namespace

std::size_t size_of(DType dtype) { return kDTypes.at(static_cast<int>(dtype)).size; }
std::string_view name_of(DType dtype) { return kDTypes.at(static_cast<int>(dtype)).name; }

bool is_float(DType dtype) {
  return dtype == DType::kF32 || dtype == DType::kF16 || dtype == DType::kBf16 ||
         dtype == DType::kF64;
}

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  bool empty = false;
  for (const int64_t extent : shape) {
    require(extent >= 0, "the shape {} has a negative extent", shape);
    // The other extents of an empty tensor are bounded too, since they still make its strides.
    empty |= extent == 0;
    require(extent <= limits::kTensorElements / count, ErrorCode::kLimitExceeded,
            "the shape {} is past the limit of {} elements", shape, limits::kTensorElements);
    count *= std::max<int64_t>(extent, 1);
  }
  return empty ? 0 : count;
}

int64_t extent_between(const Shape& shape, int first, int last) {
  int64_t product = 1;
  for (int axis = first; axis < last; ++axis) product *= shape[axis];
  return product;
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (int axis = static_cast<int>(shape.size()) - 2; axis >= 0; --axis) {
    strides[axis] = strides[axis + 1] * shape[axis + 1];
  }
  return strides;
}

Shape broadcast(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (std::size_t i = 0; i < shorter.size(); ++i) {
    int64_t& extent = result[result.size() - shorter.size() + i];
    require(extent == shorter[i] || extent == 1 || shorter[i] == 1,
            "the shapes {} and {} do not broadcast", a, b);
    if (extent == 1) extent = shorter[i];
  }
  return result;
}

std::string to_string(const TensorType& type) {
  std::vector<std::string> extents;
  extents.reserve(type.shape.size());
  for (const int64_t extent : type.shape) {
    extents.push_back(extent < 0 ? "?" : std::to_string(extent));
  }
  return fmt::format("{}[{}]", name_of(type.dtype), fmt::join(extents, ","));
}

Tensor::Tensor(DType dtype, Shape shape)
    : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)) {
  // calloc leaves large blocks untouched, so pages that are never written cost nothing.
  std::size_t space = byte_size() + kCacheLine;
  data_ = std::calloc(space, 1);
  if (data_ == nullptr) fail(ErrorCode::kOutOfMemory, "out of memory for {}", type_of(*this));
  owner_ = std::shared_ptr<void>(data_, Free());
  std::align(kCacheLine, byte_size(), data_, space);
}

bool Tensor::is_borrowed() const { return *this && std::get_deleter<Free>(owner_) == nullptr; }

Tensor Tensor::map(DType dtype, Shape shape, int descriptor, std::size_t offset) {
  const std::size_t bytes = TensorType{dtype, shape}.byte_size();
  if (bytes == 0) return {dtype, std::move(shape)};
  const auto fail_by_errno = [&] {
    fail(ErrorCode::kIo, "cannot map descriptor {}: {}", descriptor,
         std::generic_category().message(errno));
  };
  // A dma-buf tells its size only by a seek to its end, and cannot tell its position.
  const off_t position = ::lseek(descriptor, 0, SEEK_CUR);
  const off_t end = ::lseek(descriptor, 0, SEEK_END);
  if (end < 0) fail_by_errno();
  ::lseek(descriptor, std::max<off_t>(position, 0), SEEK_SET);
  require(offset % size_of(dtype) == 0 && offset <= end && bytes <= end - offset,
          ErrorCode::kInvalidArgument,
          "{} does not fit at offset {} of descriptor {}, which has {} bytes",
          TensorType{dtype, shape}, offset, descriptor, end);
  const std::size_t lead = offset % ::getpagesize();
  void* start = ::mmap(nullptr, lead + bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor,
                       static_cast<off_t>(offset - lead));
  if (start == MAP_FAILED) fail_by_errno();
  const std::shared_ptr<void> owner(
      start, [size = lead + bytes](void* mapped) { ::munmap(mapped, size); });
  return borrow(dtype, std::move(shape), static_cast<std::byte*>(start) + lead, owner);
}

Tensor Tensor::borrow(DType dtype, Shape shape, void* data, std::shared_ptr<const void> owner) {
  const int64_t size = element_count(shape);
  if (size == 0) return {dtype, std::move(shape)};
  require(data != nullptr, ErrorCode::kInvalidArgument, "a tensor's data is a null pointer");
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.shape_ = std::move(shape);
  tensor.size_ = size;
  tensor.data_ = data;
  tensor.owner_ = std::move(owner);
  return tensor;
}

Tensor Tensor::reshaped(Shape shape) const {
  require(element_count(shape) == size_, ErrorCode::kInvalidArgument, "cannot reshape {} to {}",
          shape_, shape);
  return borrow(dtype_, std::move(shape), data_, owner_);
}

Tensor Tensor::clone() const {
  if (!*this) return {};
  Tensor copy(dtype_, shape_);
  std::memcpy(copy.data_, data_, byte_size());
  return copy;
}

void Tensor::expect(DType dtype) const {
  if (dtype == dtype_) return;
  fail(ErrorCode::kInvalidArgument, "the tensor holds {}, not {}", name_of(dtype_), name_of(dtype));
}

}  // namespace besra
