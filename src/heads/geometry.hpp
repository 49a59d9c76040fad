#pragma once

#include "heads/proof.hpp"

namespace besra::heads {

/// How the size of a box comes from a head's numbers.
enum class Sizing { kDistances, kSquared, kExponential, kOther };

Sizing sizing_of(const Formula& size);

/// For a level with finished boxes: the coding by which they seem to be decoded from the last
/// convolutions, to judge by their formulas in a few cells. It is a guess until it is proved.
std::optional<AnchoredLevel> guess_geometry(const Tracer& tracer, const AnchoredLevel& own);

}  // namespace besra::heads
