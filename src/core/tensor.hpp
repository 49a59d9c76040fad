#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "besra/tensor.hpp"
#include "core/error.hpp"

namespace besra {

using std::int64_t;

/// The product of the extents. Throws if one is negative or the product is past the limit.
int64_t element_count(const Shape& shape);
/// The product of the extents from `first` up to, but without, `last`.
int64_t extent_between(const Shape& shape, int first, int last);
/// Row-major strides, in elements.
Shape dense_strides(const Shape& shape);
/// The shape that NumPy's broadcasting gives.
Shape broadcast(const Shape& a, const Shape& b);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

bool is_float(DType dtype);

struct TensorType {
  DType dtype = DType::kF32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t size() const { return element_count(shape); }
  std::size_t byte_size() const { return size() * size_of(dtype); }
  auto operator<=>(const TensorType&) const = default;
};

inline TensorType type_of(const Tensor& tensor) { return {tensor.dtype(), tensor.shape()}; }
/// As "f32[1,3,?,?]".
std::string to_string(const TensorType& type);

template <class T>
Tensor make_tensor(Shape shape, const std::vector<T>& values) {
  Tensor tensor(dtype_of<T>(), std::move(shape));
  require(tensor.size() == std::ssize(values), ErrorCode::kInternal, "{} values for the shape {}",
          values.size(), tensor.shape());
  std::copy(values.begin(), values.end(), tensor.values<T>().begin());
  return tensor;
}

template <class T>
Tensor make_vector(const std::vector<T>& values) {
  return make_tensor<T>({std::ssize(values)}, values);
}

template <class T>
Tensor make_scalar(T value) {
  return make_tensor<T>({}, {value});
}

/// The elements, converted to T.
template <class T>
std::vector<T> to_vector(const Tensor& tensor) {
  const Tensor converted = tensor.to(dtype_of<T>());
  const std::span<T> values = converted.values<T>();
  return {values.begin(), values.end()};
}

}  // namespace besra

template <>
struct fmt::formatter<besra::TensorType> : fmt::formatter<std::string> {
  auto format(const besra::TensorType& type, fmt::format_context& context) const {
    return fmt::formatter<std::string>::format(to_string(type), context);
  }
};
