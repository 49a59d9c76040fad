#pragma once

#include <google/protobuf/message_lite.h>

#include <cstddef>
#include <initializer_list>
#include <map>
#include <span>
#include <vector>

namespace besra::protobuf {

/// The most fields that one binary message, or a whole text file, may have.
constexpr std::size_t kMostFields = std::size_t{1} << 22;

/// A message or a string as it lies in the file.
using Encoded = std::span<const std::byte>;
/// By field number, each occurrence of a field.
using Fields = std::map<int, std::vector<Encoded>>;

/// Parses `encoded` into `message`, but leaves the fields `withheld` in the file and says where
/// they are. Protobuf copies all that it parses, so this is how weights get past it.
Fields parse(Encoded encoded, google::protobuf::MessageLite& message,
             std::initializer_list<int> withheld = {});

/// A repeated field as a vector.
template <class Repeated>
auto vector_of(const Repeated& field) {
  return std::vector(field.begin(), field.end());
}

}  // namespace besra::protobuf
