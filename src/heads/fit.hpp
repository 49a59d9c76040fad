#pragma once

#include "heads/family.hpp"

namespace besra::heads {

/// Throws kUnsupported if the user named the subject's family, and the graph shows another.
/// `reading` is what the named family made of it.
void check_fit(Subject& subject, const Reading& reading);

}  // namespace besra::heads
