#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "core/file.hpp"

namespace besra {

/// A place in a JSON document. Asking it for the wrong type is an error that names the place.
class Json {
 public:
  static Json parse(std::string_view text);
  /// Errors name the file.
  static Json read(const fs::path& path);

  /// False for null, and for a member that is not there.
  explicit operator bool() const;
  bool is_object() const;
  bool is_array() const;

  Json operator[](const std::string& key) const;
  std::vector<std::string> keys() const;
  std::vector<Json> items() const;

  std::string text() const;
  double number() const;
  std::int64_t integer(std::int64_t least, std::int64_t most) const;
  bool flag() const;

  std::string text_or(const std::string& absent) const { return *this ? text() : absent; }
  bool flag_or(bool absent) const { return *this ? flag() : absent; }

 private:
  Json(std::shared_ptr<const nlohmann::json> value, std::string place)
      : value_(std::move(value)), place_(std::move(place)) {}
  void expect(bool holds, std::string_view kind) const;

  std::shared_ptr<const nlohmann::json> value_;  ///< It keeps the whole document alive.
  std::string place_;
};

}  // namespace besra
