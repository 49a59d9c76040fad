#pragma once

#include <exception>
#include <string>
#include <utility>

#include "besra/api.hpp"

namespace besra {

enum class ErrorCode {
  kInvalidArgument = 1,  ///< The call's own arguments are wrong.
  kInvalidData,          ///< A model, image or other file is damaged or inconsistent.
  kUnsupported,          ///< Valid, but beyond what Besra does.
  kLimitExceeded,        ///< Past one of the limits in docs/limits.md.
  kIo,                   ///< A file or a download could not be read or written.
  kOutOfMemory,          ///< On the host or on a device.
  kDeviceUnavailable,    ///< No such device, driver or module.
  kDeviceLost,           ///< The device failed; everything made on it must be made again.
  kInternal,             ///< A fault in Besra.
  kTimedOut,             ///< A task's time ran out, or a stream stalled.
  kCancelled,            ///< A task was cancelled, or its model was unloaded.
  kQueueFull,            ///< A Manager has as many tasks waiting as it may.
};

/// What every function throws. The message names the file, the place and the cause.
class BESRA_API Error : public std::exception {
 public:
  Error(ErrorCode code, std::string message) : code_(code), message_(std::move(message)) {}
  ErrorCode code() const noexcept { return code_; }
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  ErrorCode code_;
  std::string message_;
};

}  // namespace besra
