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

/// Those of `layers` that hurt clearly more than they would cost in float. Groups of neighbours are
/// tried, and the worst group is halved until the trials are used up or no group loses much.
Chosen choose_float_layers(const Chosen& layers, const Search& search);

}  // namespace besra::quantize
