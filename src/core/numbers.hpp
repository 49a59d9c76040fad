#pragma once

#include <charconv>
#include <optional>
#include <vector>

#include "core/error.hpp"
#include "core/text.hpp"

namespace besra {

/// All of `word` as a number, if it is one. A whole number may be given a base.
template <class T>
std::optional<T> to_number(std::string_view word, auto... base) {
  T value{};
  const auto [end, error] = std::from_chars(word.begin(), word.end(), value, base...);
  return error == std::errc() && end == word.end() ? std::optional(value) : std::nullopt;
}

/// All of `text` as a number from `least` to `most`.
template <class T>
T parse_number(std::string_view text, T least, T most) {
  const std::string_view word = trim(text);
  const std::optional<T> value = to_number<T>(word);
  if (value && *value >= least && *value <= most) return *value;
  fail(ErrorCode::kInvalidData, "expected a {}number from {} to {}, not '{}'",
       std::is_integral_v<T> ? "whole " : "", least, most, printable(word.substr(0, 60)));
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
