#pragma once

#include "backends/delegate/run_whole.hpp"
#include "detect/model.hpp"
#include "graph/graph.hpp"

namespace besra {

/// A detector's graph, with one node that another runtime runs in place of the network's layers.
Graph handed_over(const Graph& graph, const Model& model, const OpenNetwork& open);

}  // namespace besra
