#include "besra/version.hpp"

namespace besra {

std::string_view version() { return BESRA_VERSION; }

}  // namespace besra
