#pragma once

#include "heads/family.hpp"

namespace besra::heads {

/// Throws kUnsupported if the user named the model's family, and the graph shows another.
/// `spec` is what the named family made of it.
void check_fit(LoweredModel& lowered, const HeadSpec& spec);

}  // namespace besra::heads
