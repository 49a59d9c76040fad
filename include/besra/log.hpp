#pragma once

#include <functional>
#include <string_view>

#include "besra/api.hpp"

namespace besra {

enum class LogLevel { kDebug, kInfo, kWarning };

using LogCallback = std::function<void(LogLevel, std::string_view message)>;

/// Sends every message to `callback`, which any thread may call. An empty callback restores the
/// default: warnings go to standard error.
BESRA_API void set_log_callback(LogCallback callback);

}  // namespace besra
