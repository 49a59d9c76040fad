#include "core/encoding.hpp"

#include <iconv.h>

#include <cstdint>
#include <optional>
#include <string>

#include "core/error.hpp"

namespace besra {
namespace {

using namespace std::string_view_literals;

/// Null if there is no mark.
const char* marked_encoding(std::string_view data) {
  // Text has no NUL, as the 64-bit length at the start of a binary file does.
  if (data.size() >= 8 && data.substr(4, 4) == "\0\0\0\0"sv) return nullptr;
  if (data.starts_with("\xFF\xFE\0\0"sv) || data.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32";
  return data.starts_with("\xFF\xFE") || data.starts_with("\xFE\xFF") ? "UTF-16" : nullptr;
}

/// Nothing if `text` is not in that encoding.
std::optional<std::string> converted(std::string_view text, const char* encoding) {
  std::string result(text.size() + text.size() / 2, '\0');
  iconv_t converter = ::iconv_open("UTF-8", encoding);
  require(reinterpret_cast<std::intptr_t>(converter) != -1, ErrorCode::kUnsupported,
          "is {} text, which this system's iconv cannot read", encoding);
  char* from = const_cast<char*>(text.data());
  char* to = result.data();
  std::size_t left = text.size();
  std::size_t room = result.size();
  ::iconv(converter, &from, &left, &to, &room);
  ::iconv_close(converter);
  result.resize(result.size() - room);
  return left == 0 ? std::optional(std::move(result)) : std::nullopt;
}

}  // namespace

Bytes as_utf8(const Bytes& bytes) {
  const char* encoding = marked_encoding(bytes.text());
  if (encoding == nullptr) return bytes;
  const std::optional<std::string> text = converted(bytes.text(), encoding);
  if (!text)
    fail(ErrorCode::kInvalidData, "starts as {} text, but is damaged or cut short", encoding);
  return copy_of(bytes_of(*text));
}

Bytes as_utf8(const Bytes& bytes, const std::string& name) {
  return with_context(name, [&] { return as_utf8(bytes); });
}

bool is_utf8(std::string_view text) { return converted(text, "UTF-8").has_value(); }

}  // namespace besra
