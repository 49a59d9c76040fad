#pragma once

#include "core/limits.hpp"
#include "core/numbers.hpp"
#include "formats/config/settings.hpp"

namespace besra {

/// A list such as "1,4-8".
template <class T>
std::vector<Range<T>> parse_ranges(std::string_view text, T (*parse)(std::string_view)) {
  std::vector<Range<T>> ranges;
  for (const std::string_view item : split(text, ',')) {
    const std::size_t dash = item.find('-');
    ranges.push_back({parse(item.substr(0, dash)), parse(item.substr(dash + 1))});
  }
  return ranges;
}

inline int parse_batch(std::string_view text) { return parse_number(text, 1, limits::kBatch); }

}  // namespace besra
