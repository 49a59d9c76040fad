#pragma once

#include "graph/graph.hpp"

namespace besra::heads {

/// The part of a graph for `batch` images that serves the first of them. An export for a fixed
/// batch has that number in its constants, so it cannot be lowered for one image.
/// Throws kUnsupported where the images do not stay apart along the first axis.
Graph for_first_image(const Graph& graph, int64_t batch);

}  // namespace besra::heads
