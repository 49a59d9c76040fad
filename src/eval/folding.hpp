#pragma once

#include <string>
#include <string_view>

namespace besra {

/// Without the differences of letter case and of Unicode's forms: macOS stores é as two characters.
std::string folded(std::string_view text);

}  // namespace besra
