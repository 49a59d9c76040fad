#include "core/error.hpp"

#include <filesystem>
#include <new>

namespace besra {

void throw_error(ErrorCode code, fmt::string_view format, fmt::format_args arguments) {
  throw Error(code, fmt::vformat(format, arguments));
}

void rethrow_at(std::string_view where) {
  try {
    throw;
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", where, error.what());
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::kOutOfMemory, "{}: out of memory", where);
  } catch (const std::filesystem::filesystem_error& error) {
    fail(ErrorCode::kIo, "{}: {}", where, error.code().message());
  } catch (const std::exception& error) {
    // Parsing libraries throw their own types for bad input.
    fail(ErrorCode::kInvalidData, "{}: {}", where, error.what());
  }
}

}  // namespace besra
