#pragma once

#include <chrono>

#include "formats/hub/http.hpp"

namespace besra::hub {

using Seconds = std::chrono::duration<double>;

/// As long as the hub's own windows for counting requests.
constexpr Seconds kLongestWait{300};

/// Whether the status says that the same request may succeed later: 408, 429 or 5xx.
bool is_busy(const HttpResponse& response);

/// How long the server asks to be left alone, if it says.
std::optional<Seconds> asked_wait(const HttpResponse& response);

/// Repeats `request` a few times while the server is busy, and gives the last response. It stops
/// at once if the next wait would bring all of them past `most`.
HttpResponse with_retries(const std::function<HttpResponse()>& request,
                          Seconds most = kLongestWait);

}  // namespace besra::hub
