#pragma once

#include "plan/backend.hpp"

namespace besra {

/// How far one of a back end's values lies from the reference's.
struct Drift {
  std::string layer;  ///< Its name in the source model.
  std::string_view operation;
  TensorType type;
  double error = 0;  ///< Relative, in the L2 norm.
};

/// Each layer of the optimised graph in order, and then each output. The outputs come from a second
/// run, with all fusions, and are set beside the reference's for `graph` as it is given.
std::vector<Drift> measure_drift(const Graph& graph, std::span<const Tensor> inputs,
                                 Backend& backend);

/// Merges the layers of another run, which may have had another input size, into `worst`.
void keep_worst(std::vector<Drift>& worst, const std::vector<Drift>& more);

}  // namespace besra
