#pragma once

// Generated accessors give null for a missing string or list. These give an empty one.

#include <flatbuffers/flatbuffers.h>

#include <cstring>
#include <string_view>
#include <vector>

#include "core/error.hpp"

namespace besra::tflite {

template <class Root>
const Root& verified_root(std::string_view buffer) {
  const auto* start = reinterpret_cast<const std::uint8_t*>(std::to_address(buffer.begin()));
  // Larger models keep their weights after the FlatBuffer.
  flatbuffers::Verifier verifier(
      start, std::min<std::size_t>(buffer.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1));
  require(verifier.VerifyBuffer<Root>(nullptr), "the TFLite data is damaged or cut short");
  return *flatbuffers::GetRoot<Root>(start);
}

/// Of a string or a list of bytes.
template <class Byte>
std::string_view view_of(const flatbuffers::Vector<Byte>* bytes) {
  if (bytes == nullptr) return {};
  return {reinterpret_cast<const char*>(bytes->Data()), bytes->size()};
}

template <class T>
std::vector<T> numbers_of(const flatbuffers::Vector<T>* list) {
  std::vector<T> numbers(list == nullptr ? 0 : list->size());
  // The verifier does not check that they are aligned.
  if (!numbers.empty()) std::memcpy(numbers.data(), list->Data(), numbers.size() * sizeof(T));
  return numbers;
}

template <class Table>
std::vector<const Table*> tables_of(const flatbuffers::Vector<flatbuffers::Offset<Table>>* list) {
  if (list == nullptr) return {};
  return {list->begin(), list->end()};
}

}  // namespace besra::tflite
