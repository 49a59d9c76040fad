#pragma once

#include <string_view>

#include "besra/api.hpp"

namespace besra {

/// The release, as MAJOR.MINOR.PATCH.
BESRA_API std::string_view version();

}  // namespace besra
