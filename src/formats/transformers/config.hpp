#pragma once

#include <string>
#include <vector>

#include "formats/json.hpp"

namespace besra::transformers {

using Ints = std::vector<std::int64_t>;

/// A config.json, or an object within it. Transformers may leave out a value that equals its
/// class's default, so every getter takes that default. Null counts as left out.
class Config {
 public:
  explicit Config(Json json) : json_(std::move(json)) {}

  bool has(const std::string& key) const { return static_cast<bool>(json_[key]); }
  /// The object at `key`. If there is none, all its values are the defaults.
  Config section(const std::string& key) const { return Config(json_[key]); }
  /// For a value of another kind than those below.
  Json operator[](const std::string& key) const { return json_[key]; }

  /// A width or a count, from 1 to 65536.
  std::int64_t size(const std::string& key, std::int64_t absent) const;
  std::int64_t integer(const std::string& key, std::int64_t absent, std::int64_t least,
                       std::int64_t most) const;
  /// The size that `base` times the number at `key` rounds down to.
  std::int64_t multiple(const std::string& key, double absent, std::int64_t base) const;
  float number(const std::string& key, float absent) const;
  bool flag(const std::string& key, bool absent) const { return json_[key].flag_or(absent); }
  std::string text(const std::string& key, const std::string& absent) const;
  /// A list of at most 256 values, each as for size().
  Ints sizes(const std::string& key, Ints absent) const;
  Ints integers(const std::string& key, Ints absent, std::int64_t least, std::int64_t most) const;
  /// A height and a width, which one number may stand for.
  Ints pair(const std::string& key, Ints absent) const;

  // These refuse any value but `supported`, which must be the class's default.
  void expect_text(const std::string& key, const std::string& supported) const;
  void expect_flag(const std::string& key, bool supported) const;
  void expect_integer(const std::string& key, std::int64_t supported) const;

 private:
  Json json_;
};

/// Throws kUnsupported: "`what` is not supported", with the advice to export the model.
[[noreturn]] void refuse(const std::string& what);

}  // namespace besra::transformers
