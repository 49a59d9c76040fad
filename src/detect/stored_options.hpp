#pragma once

#include "detect/head.hpp"

namespace besra {

bool is_any_set(const DetectOptions& options);

/// Makes what a call would set the head's own, for an engine or an export. Throws as the call
/// would.
void store(const DetectOptions& options, Head& head);

}  // namespace besra
