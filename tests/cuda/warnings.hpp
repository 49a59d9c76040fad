#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "besra/log.hpp"

namespace besra::test {

/// Collects the warnings that are logged while it lasts.
class Warnings {
 public:
  Warnings() {
    set_log_callback([this](LogLevel level, std::string_view message) {
      const std::lock_guard lock(mutex_);
      if (level == LogLevel::kWarning) all_.emplace_back(message);
    });
  }
  ~Warnings() { set_log_callback({}); }

  std::vector<std::string> all() const {
    const std::lock_guard lock(mutex_);
    return all_;
  }

 private:
  mutable std::mutex mutex_;
  mutable std::vector<std::string> all_;
};

}  // namespace besra::test
