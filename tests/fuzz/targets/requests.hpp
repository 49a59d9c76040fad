#pragma once

#include "fuzz/targets/targets.hpp"

namespace besra::fuzz {

/// Gives a request to the server's routes, with no socket between. The first file has a line each
/// for the method and the path, and then "?NAME=VALUE" for a parameter and "NAME=VALUE" for a
/// header. The second is the body.
void request(const Files& files);

}  // namespace besra::fuzz
