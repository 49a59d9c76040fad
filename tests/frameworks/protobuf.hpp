#pragma once

// Enough of protobuf's binary form to write small models.

#include "core/tensor.hpp"

namespace besra::test {

inline std::string varint(std::size_t value) {
  std::string bytes;
  for (; value > 127; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

inline std::string field(std::size_t number, const std::string& content) {
  return varint(8 * number + 2) + varint(content.size()) + content;
}

inline std::string number(std::size_t field_number, int64_t value) {
  return varint(8 * field_number) + varint(value);
}

inline std::string raw(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), tensor.byte_size()};
}

}  // namespace besra::test
