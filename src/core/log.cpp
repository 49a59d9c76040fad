#include "core/log.hpp"

#include <cstdio>
#include <mutex>
#include <utility>

#include "core/log_redirect.hpp"
#include "core/text.hpp"

namespace besra {
namespace {

std::mutex callback_mutex;
LogCallback current_callback;
thread_local const LogCallback* thread_sink = nullptr;

}  // namespace

LogRedirect::LogRedirect(const LogCallback& sink) : outer_(std::exchange(thread_sink, &sink)) {}

LogRedirect::~LogRedirect() { thread_sink = outer_; }

void set_log_callback(LogCallback callback) {
  const std::lock_guard lock(callback_mutex);
  current_callback = std::move(callback);
}

void log_message(LogLevel level, std::string_view message) {
  if (thread_sink != nullptr) return (*thread_sink)(level, message);
  std::unique_lock lock(callback_mutex);
  const LogCallback callback = current_callback;
  lock.unlock();  // The callback may call back in.
  if (callback) {
    callback(level, message);
  } else if (level == LogLevel::kWarning) {
    std::fprintf(stderr, "besra: warning: %s\n", printable(message).c_str());
  }
}

}  // namespace besra
