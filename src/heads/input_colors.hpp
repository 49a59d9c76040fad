#pragma once

#include "heads/input_path.hpp"

namespace besra::heads {

/// What the expected pre-processing is for.
enum class Expectation {
  kOfFirstLayer,
  /// The file says it of its input, and may or may not have been edited since.
  kStated,
  kOfOwnTransform,  ///< The graph must hold a whole recipe.
};

/// The colour order, mean and deviation to feed a graph with, so that its first layer sees what it
/// was trained on. That is `expected`, unless the graph holds a whole recipe of its own.
/// Throws kUnsupported where the way of the colours is not understood.
Preprocess fed_through(const InputPath& path, Preprocess expected, Expectation kind,
                       EvidenceBySetting& evidence);

}  // namespace besra::heads
