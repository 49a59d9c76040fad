// Tensor::to: conversion between element types.
#include "core/convert.hpp"

#include <cmath>
#include <cstring>
#include <limits>

#include "core/half.hpp"

namespace besra {
namespace {

struct Half {
  std::uint16_t bits;
};
struct BFloat {
  std::uint16_t bits;
};

template <class Visitor>
void visit_dtype(DType dtype, Visitor&& visit) {
  switch (dtype) {
    case DType::kF32:
      return visit(float{});
    case DType::kF16:
      return visit(Half{});
    case DType::kBf16:
      return visit(BFloat{});
    case DType::kF64:
      return visit(double{});
    case DType::kI8:
      return visit(std::int8_t{});
    case DType::kU8:
      return visit(std::uint8_t{});
    case DType::kI16:
      return visit(std::int16_t{});
    case DType::kU16:
      return visit(std::uint16_t{});
    case DType::kI32:
      return visit(std::int32_t{});
    case DType::kU32:
      return visit(std::uint32_t{});
    case DType::kI64:
      return visit(std::int64_t{});
    case DType::kU64:
      return visit(std::uint64_t{});
    case DType::kBool:
      return visit(bool{});
  }
}

/// As static_cast, but defined for every value: floats saturate at 64 bits, then integers wrap.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<From, Half>) {
    return convert<To>(half_to_float(value.bits));
  } else if constexpr (std::is_same_v<From, BFloat>) {
    return convert<To>(bfloat_to_float(value.bits));
  } else if constexpr (std::is_same_v<To, Half>) {
    return {float_to_half(static_cast<float>(value))};
  } else if constexpr (std::is_same_v<To, BFloat>) {
    return {float_to_bfloat(static_cast<float>(value))};
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    if (std::isnan(value)) return 0;
    if (value >= 0x1p63) return std::numeric_limits<To>::max();
    if (value <= -0x1p63) return std::numeric_limits<To>::min();
    return static_cast<To>(static_cast<int64_t>(value));
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): i8 is a number here.
  }
}

}  // namespace

void convert_elements(DType from_type, const void* from, DType to_type, void* to, int64_t count) {
  // A file may store any byte as a bool, and reading that as a C++ bool is undefined.
  visit_dtype(from_type == DType::kBool ? DType::kU8 : from_type, [&]<class From>(From) {
    visit_dtype(to_type, [&]<class To>(To) {
      const auto* source = static_cast<const From*>(from);
      auto* target = static_cast<To*>(to);
      for (int64_t i = 0; i < count; ++i) target[i] = convert<To>(source[i]);
    });
  });
}

Tensor Tensor::to(DType dtype) const {
  if (dtype == dtype_) return *this;
  Tensor result(dtype, shape_);
  convert_elements(dtype_, data_, dtype, result.data_, size_);
  return result;
}

}  // namespace besra
