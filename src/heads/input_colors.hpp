#pragma once

#include "heads/input_path.hpp"

namespace besra::heads {

/// The colour order, mean and deviation to feed a graph with, so that its first layer sees what it
/// was trained on. That is `expected`, unless the graph holds a whole recipe of its own.
/// `is_whole`: it must hold one. Throws kUnsupported where the way of the colours is not
/// understood.
Preprocess fed_through(const InputPath& path, Preprocess expected, bool is_whole,
                       EvidenceBySetting& evidence);

}  // namespace besra::heads
