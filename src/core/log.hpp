#pragma once

#include <fmt/format.h>

#include "besra/log.hpp"

namespace besra {

void log_message(LogLevel level, std::string_view message);

template <class... Args>
void log_at(LogLevel level, fmt::format_string<const Args&...> format, const Args&... arguments) {
  log_message(level, fmt::vformat(format, fmt::make_format_args(arguments...)));
}

template <class... Args>
void warn(fmt::format_string<const Args&...> format, const Args&... arguments) {
  log_at(LogLevel::kWarning, format, arguments...);
}

}  // namespace besra
