#include "c_api/boundary.hpp"

#include <algorithm>
#include <cstring>
#include <string>

#include "besra/log.hpp"
#include "besra/version.hpp"

namespace besra::c_api {
namespace {

static_assert(BESRA_INVALID_ARGUMENT == static_cast<int>(ErrorCode::kInvalidArgument) &&
              BESRA_QUEUE_FULL == static_cast<int>(ErrorCode::kQueueFull));
static_assert(BESRA_LOG_WARNING == static_cast<int>(LogLevel::kWarning));

/// No struct will grow to this, so a larger size was never set.
constexpr std::size_t kLargestStruct = 4096;

thread_local std::string last_error;

besra_status record(besra_status status, const char* message) noexcept {
  try {
    last_error = message;
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";  // It fits in the string itself.
  }
  return status;
}

}  // namespace

besra_status record_failure() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return record(static_cast<besra_status>(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return record(BESRA_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return record(BESRA_INTERNAL, error.what());
  } catch (...) {
    return record(BESRA_INTERNAL, "an exception of an unknown type");
  }
}

void read_sized(const void* given, void* copy, std::size_t size, std::size_t first_size,
                std::string_view name) {
  const std::size_t stated = *static_cast<const std::size_t*>(given);
  if (stated == first_size) size = first_size;
  require(stated >= size && stated <= kLargestStruct && stated % alignof(std::size_t) == 0,
          ErrorCode::kInvalidArgument,
          "`{}` has a struct_size of {}: set it to the struct's sizeof", name, stated);
  const auto later = bytes_at(given, stated, name).subspan(size);
  require(std::ranges::count(later, std::byte{0}) == std::ssize(later), ErrorCode::kUnsupported,
          "`{}` sets fields that Besra {} does not have", name, version());
  std::memcpy(copy, given, size);
}

}  // namespace besra::c_api

int32_t besra_api_version() { return BESRA_API_VERSION; }

const char* besra_version() { return besra::version().data(); }

const char* besra_last_error() { return besra::c_api::last_error.c_str(); }

besra_status besra_set_log_callback(besra_log_callback callback, void* user) {
  return besra::c_api::guarded([&] {
    const auto forward = [=](besra::LogLevel level, std::string_view message) {
      callback(static_cast<int32_t>(level), std::string(message).c_str(), user);
    };
    besra::set_log_callback(callback != nullptr ? forward : besra::LogCallback());
  });
}
