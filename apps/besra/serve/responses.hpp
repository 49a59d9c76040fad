#pragma once

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "http/module.hpp"

namespace besra::serve {

using Json = nlohmann::json;

enum Status {
  kOk = 200,
  kBadRequest = 400,
  kUnauthorized = 401,
  kForbidden = 403,
  kNotFound = 404,
  kMethodNotAllowed = 405,
  kTooSlow = 408,
  kTooLarge = 413,
  kUnsupportedMedia = 415,
  kServerError = 500,
  kUnavailable = 503,
};

/// Names and labels need not be UTF-8, but JSON must be.
inline http::Response json_response(const Json& json, int status = kOk) {
  return {status, json.dump(-1, ' ', false, Json::error_handler_t::replace)};
}

inline http::Response error_response(int status, std::string_view message) {
  http::Response response = json_response({{"error", message}}, status);
  if (status == kUnavailable) response.headers.emplace_back("Retry-After", "1");
  if (status == kUnauthorized) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

inline Status status_of(ErrorCode code) {
  using enum ErrorCode;
  if (code == kInvalidArgument || code == kInvalidData || code == kUnsupported) return kBadRequest;
  if (code == kTimedOut) return kTooSlow;
  if (code == kLimitExceeded) return kTooLarge;
  return code == kInternal || code == kIo ? kServerError : kUnavailable;
}

}  // namespace besra::serve
