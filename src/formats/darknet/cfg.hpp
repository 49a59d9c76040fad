#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/tensor.hpp"

namespace besra::darknet {

/// One [section] of a cfg, in lower case. Of a repeated key, the first counts.
struct Section {
  struct Entry {
    std::string key;
    std::string value;
    int line = 0;
    mutable bool read = false;  ///< So that what no one asked for can be reported.
  };

  /// Bounds every count and size in a cfg, so that their products cannot overflow.
  static constexpr int64_t kLargest = 1 << 20;

  std::string type;
  int line = 0;
  std::vector<Entry> entries;
  int repeats = 0;                       ///< Of keys that matter.
  bool has_conflict = false;             ///< One of those came with another value.
  mutable std::set<std::string> missed;  ///< The keys that were asked for in vain.

  /// Unlike has(), this does not count as reading the key.
  bool states(std::string_view key) const;
  const Entry* find(std::string_view key) const;
  bool has(std::string_view key) const { return find(key) != nullptr; }
  std::string text(std::string_view key, std::string_view fallback) const;
  /// Without a fallback, the key must be there.
  int64_t integer(std::string_view key, std::optional<int64_t> fallback, int64_t least = 1) const;
  bool flag(std::string_view key) const { return integer(key, 0, -kLargest) != 0; }
  float number(std::string_view key, float fallback) const;
  /// The key must be there.
  std::vector<int64_t> integers(std::string_view key) const;
  std::vector<float> numbers(std::string_view key) const;
};

struct Cfg {
  Section net;
  std::vector<Section> layers;
  std::vector<std::string> warnings;
  int unended_line = 0;  ///< The last line's number, if no line end follows it.
};

Cfg parse_cfg(std::string_view text);

/// A warning for each kind of key that was never read and is not known to matter to training alone.
/// Throws for one that shows damage: a misspelt key, or one whose section has lost its heading.
std::vector<std::string> unknown_keys(const Cfg& cfg);

}  // namespace besra::darknet
