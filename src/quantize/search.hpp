#pragma once

// The search for the layers that INT8 hurts.

#include <functional>

#include "quantize/targets.hpp"

namespace besra::quantize {

struct Search {
  /// A trial: Movement::loss() with only these layers in integers.
  std::function<double(const Chosen&)> loss_of;
  /// A guess at a layer's harm, in any unit. It divides a group's loss among the group's layers.
  std::function<double(const Target&)> noise_of;
  int trials = 0;  ///< The most, besides one of all layers together.
};

/// How many trials a search gets if one takes `flops`. The number of layers has no bearing on it.
int affordable_trials(double flops);

/// Those of `layers` that hurt most for what they cost. With trials enough, each layer is tried
/// alone. Otherwise groups of neighbours are, and the worst group is halved again and again.
Chosen choose_float_layers(const Chosen& layers, const Search& search);

}  // namespace besra::quantize
