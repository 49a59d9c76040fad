#pragma once

#include <charconv>
#include <vector>

#include "core/error.hpp"
#include "core/text.hpp"

namespace besra {

/// All of `text` as a number from `least` to `most`.
template <class T>
T parse_number(std::string_view text, T least, T most) {
  const std::string_view word = trim(text);
  T value{};
  const auto result = std::from_chars(word.begin(), word.end(), value);
  require(result.ec == std::errc() && result.ptr == word.end() && value >= least && value <= most,
          "expected a {}number from {} to {}, not '{}'", std::is_integral_v<T> ? "whole " : "",
          least, most, printable(word.substr(0, 60)));
  return value;
}

/// One number or more, with `separator` between them.
template <class T>
std::vector<T> parse_numbers(std::string_view text, T least, T most, char separator = ',') {
  std::vector<T> values;
  for (const std::string_view word : split(text, separator)) {
    values.push_back(parse_number(word, least, most));
  }
  return values;
}

}  // namespace besra
