#include "formats/hub/retry.hpp"

#include <ctime>
#include <thread>

#include "core/log.hpp"
#include "core/numbers.hpp"

namespace besra::hub {

bool is_busy(const HttpResponse& response) {
  return response.status == 408 || response.status == 429 || response.status / 100 == 5;
}

std::optional<Seconds> asked_wait(const HttpResponse& response) {
  std::string value = response.header("retry-after");
  // The hub itself may only say `RateLimit: "api";r=0;t=55`.
  const std::string limit = response.header("ratelimit");
  if (const std::size_t at = limit.find(";t=");
      value.empty() && response.status == 429 && at != std::string::npos) {
    value = limit.substr(at + 3, limit.find_first_of(";,", at + 3) - at - 3);
  }
  if (const auto seconds = to_number<double>(value))
    return *seconds >= 0 ? std::optional(Seconds(*seconds)) : std::nullopt;
  const auto then = parse_http_date(value);
  if (!then) return std::nullopt;
  // By the server's clock, since this machine's may be wrong.
  const std::int64_t now = parse_http_date(response.header("date")).value_or(std::time(nullptr));
  return Seconds(std::max<std::int64_t>(*then - now, 0));
}

HttpResponse with_retries(const std::function<HttpResponse()>& request, Seconds most) {
  constexpr int kRetries = 5;
  constexpr Seconds kFirstWait{0.5};
  for (int retries = 0;; ++retries) {
    HttpResponse response = request();
    if (!is_busy(response) || retries == kRetries) return response;
    const Seconds wait = asked_wait(response).value_or(kFirstWait * (1 << retries));
    if (wait > most) return response;
    most -= wait;
    log_at(LogLevel::kInfo, "the hub is busy (HTTP {}); trying again in {:g} s", response.status,
           wait.count());
    std::this_thread::sleep_for(wait);
  }
}

}  // namespace besra::hub
