#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string_view>

#include "besra/error.hpp"

namespace besra {

[[noreturn]] void throw_error(ErrorCode code, fmt::string_view format, fmt::format_args arguments);

template <class... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<const Args&...> format,
                       const Args&... arguments) {
  throw_error(code, format, fmt::make_format_args(arguments...));
}

template <class... Args>
void require(bool condition, ErrorCode code, fmt::format_string<const Args&...> format,
             const Args&... arguments) {
  if (!condition) throw_error(code, format, fmt::make_format_args(arguments...));
}

/// Checks something that a file says.
template <class... Args>
void require(bool condition, fmt::format_string<const Args&...> format, const Args&... arguments) {
  if (!condition) throw_error(ErrorCode::kInvalidData, format, fmt::make_format_args(arguments...));
}

/// Call inside a catch block: throws the current exception as an Error, with "`where`: " before
/// its message.
[[noreturn]] void rethrow_at(std::string_view where);

/// Runs `action`, and puts `where` before the message of whatever it throws.
template <class Action>
decltype(auto) with_context(std::string_view where, Action&& action) {
  try {
    return action();
  } catch (const std::exception&) {
    rethrow_at(where);
  }
}

}  // namespace besra
