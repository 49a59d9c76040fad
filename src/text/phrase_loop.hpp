#pragma once

#include "network/network.hpp"

namespace besra {

/// Grounding DINO in Transformers 4 marks a caption's phrases in a Python loop. An export unrolls
/// that for its example, and so masks any caption with more phrases wrongly. This gives the network
/// inputs in place of the loop's two results, as the original's exports have. They come last. A
/// network without such a loop stays as it is.
Network without_phrase_loop(Network network);

}  // namespace besra
