#pragma once

#include "besra/options.hpp"
#include "detect/model.hpp"

namespace besra {

struct DetectionGraph;

/// Gives every setting of a model its final value and its evidence: the options over an engine's
/// settings, over what the model's files state, over what its graph proves, over its family's
/// profile. Doing so again with the same options changes nothing. Where the head cannot be told,
/// the error shows the outputs and the flags to choose from.
/// `lifted` receives the graph that was read, if one was, for make_detection_graph().
Model resolve(Model imported, const Options& options,
              std::shared_ptr<const DetectionGraph>* lifted = nullptr);

struct Resolved {
  /// With a head problem it is not settled, and holds the options as if its files stated them.
  Model model;
  std::string head_problem;  ///< Why it gives bare tensors only. Empty for a detector.
};

/// The same for a model that need not be a detector.
Resolved resolve_if_detector(const Model& imported, const Options& options);

/// Throws if the network's input is fixed at another size.
void check_input_size(const Model& model, Size size);

}  // namespace besra
