#include "core/device.hpp"

#include <algorithm>

#include "core/numbers.hpp"
#include "core/thread_pool.hpp"

namespace besra {

std::optional<int> parse_device(std::string_view given) {
  const std::string device = lowercase(trim(given));
  if (device.empty() || device == "cpu") return std::nullopt;
  if (device == "cuda") return 0;
  const int number =
      device.starts_with("cuda:") ? to_number<int>(device.substr(5)).value_or(-1) : -1;
  require(number >= 0, ErrorCode::kInvalidArgument,
          "the device must be cpu, cuda or cuda:N, not '{}'", printable(given));
  return number;
}

int threads_for(const Options& options) {
  if (const int threads = options.threads.value_or(0); threads != 0) return threads;
  return std::max(available_cores() / (options.performance == Performance::kLow ? 4 : 1), 1);
}

}  // namespace besra
