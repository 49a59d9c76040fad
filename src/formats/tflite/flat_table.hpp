#pragma once

// A FlatBuffer's tables, read by slot number without generated classes. Each read is verified.

#include <flatbuffers/table.h>

#include <cstring>
#include <string_view>
#include <vector>

namespace besra::tflite {

/// A missing table is an empty one.
class FlatTable {
 public:
  FlatTable() = default;
  static FlatTable root(std::string_view buffer);

  explicit operator bool() const { return table_ != nullptr; }

  template <class T>
  T scalar(int slot, T fallback = {}) const {
    const std::string_view bytes = field(slot, sizeof(T));
    if (!bytes.empty()) std::memcpy(&fallback, bytes.data(), bytes.size());
    return fallback;
  }
  template <class T>
  std::vector<T> scalars(int slot) const {
    const std::string_view bytes = elements(slot, sizeof(T));
    std::vector<T> values(bytes.size() / sizeof(T));
    if (!bytes.empty()) std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  }
  /// A string or a vector of bytes.
  std::string_view bytes(int slot) const { return elements(slot, 1); }
  FlatTable table(int slot) const;
  std::vector<FlatTable> tables(int slot) const;

 private:
  /// The table that the offset at `place` leads to.
  FlatTable(std::string_view buffer, const char* place);
  std::string_view field(int slot, std::size_t size) const;
  std::string_view elements(int slot, std::size_t size) const;

  std::string_view buffer_;
  const flatbuffers::Table* table_ = nullptr;
};

}  // namespace besra::tflite
