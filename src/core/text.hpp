#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/file.hpp"

namespace besra {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

constexpr std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

/// A text file's content without its UTF-8 byte order mark. Anything with a NUL is refused.
std::string_view as_text(const Bytes& bytes);
/// as_text of a file, which may be UTF-16 or UTF-32 too. Errors name it.
std::string read_text(const fs::path& path);

/// Splits at LF, CRLF or CR. Blank lines stay, so an index is a line number less one.
std::vector<std::string_view> split_lines(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);
/// Without the white space at either end.
std::string_view trim(std::string_view text);
/// With ASCII letters in lower case.
std::string lowercase(std::string_view text);
/// With control characters escaped, so that a user's text cannot steer a terminal.
std::string printable(std::string_view text);

}  // namespace besra
