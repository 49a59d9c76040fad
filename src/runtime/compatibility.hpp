#pragma once

#include "besra/engine.hpp"
#include "formats/open.hpp"

namespace besra {

/// check_compatibility() for a model that is open.
Compatibility check_opened(OpenedModel opened);

/// Specialises a network as far as its inputs' shapes are known, which throws if it cannot run, and
/// tells whether that leaves layers to the plain kernels.
bool has_slow_layers(const Network& network);

}  // namespace besra
