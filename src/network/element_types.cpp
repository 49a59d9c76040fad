#include "network/element_types.hpp"

#include <array>
#include <variant>

namespace besra {
namespace {

using enum DType;

/// By ONNX's number: the type, or the name of one that Besra lacks.
constexpr auto kTypes = std::to_array<std::variant<DType, std::string_view>>({"undefined",
                                                                              kF32,
                                                                              kU8,
                                                                              kI8,
                                                                              kU16,
                                                                              kI16,
                                                                              kI32,
                                                                              kI64,
                                                                              "string",
                                                                              kBool,
                                                                              kF16,
                                                                              kF64,
                                                                              kU32,
                                                                              kU64,
                                                                              "complex64",
                                                                              "complex128",
                                                                              kBf16,
                                                                              "float8e4m3fn",
                                                                              "float8e4m3fnuz",
                                                                              "float8e5m2",
                                                                              "float8e5m2fnuz",
                                                                              "uint4",
                                                                              "int4",
                                                                              "float4e2m1",
                                                                              "float8e8m0",
                                                                              "uint2",
                                                                              "int2"});

}  // namespace

DType dtype_from_onnx(int64_t code) {
  require(0 <= code && code < std::ssize(kTypes), ErrorCode::kUnsupported,
          "the element type number {} is not supported", code);
  if (const DType* dtype = std::get_if<DType>(&kTypes[code])) return *dtype;
  fail(ErrorCode::kUnsupported, "the element type '{}' is not supported",
       std::get<std::string_view>(kTypes[code]));
}

int64_t onnx_code_of(DType dtype) {
  return std::ranges::find(kTypes, decltype(kTypes)::value_type(dtype)) - kTypes.begin();
}

}  // namespace besra
