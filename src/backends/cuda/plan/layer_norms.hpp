#pragma once

#include <functional>

#include "backends/cuda/plan/layout.hpp"

namespace besra::cuda {

/// Whether a convolution could read `input`, and normalise it itself.
using TakesLayerNorm = std::function<bool(const Node& conv, ValueId input)>;

/// Joins each layer norm's task with those of its readers. Either convolutions take it in, or it
/// takes in the additions, activations and quantisations that follow it. This comes after the
/// layout, so that it never makes a value FP16 that was not: rows with a large mean would not
/// survive that.
void fuse_layer_norms(const Graph& graph, const TakesLayerNorm& takes, Fusion& fusion,
                      Layout& layout);

}  // namespace besra::cuda
