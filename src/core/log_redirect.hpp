#pragma once

#include "besra/log.hpp"

namespace besra {

/// While it lasts, this thread's messages go to `sink`, which must outlive it.
class LogRedirect {
 public:
  explicit LogRedirect(const LogCallback& sink);
  LogRedirect(const LogRedirect&) = delete;
  LogRedirect& operator=(const LogRedirect&) = delete;
  ~LogRedirect();

 private:
  const LogCallback* outer_;
};

}  // namespace besra
