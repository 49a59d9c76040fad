#pragma once

#include <string>
#include <string_view>

#include "core/file.hpp"

namespace besra {

/// Text that a byte order mark shows to be UTF-16 or UTF-32, as UTF-8. Other bytes stay as they
/// are.
Bytes as_utf8(const Bytes& bytes);
/// The same for a file, which errors name.
Bytes as_utf8(const Bytes& bytes, const std::string& name);

bool is_utf8(std::string_view text);

}  // namespace besra
