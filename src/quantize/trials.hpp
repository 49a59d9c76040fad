#pragma once

#include "quantize/samples.hpp"

namespace besra::quantize {

/// Compares quantised forms of a model with the float one, always on the same pictures. It keeps
/// the float model's values at a few checkpoints, and a trial starts from the last one before its
/// first quantised layer.
class Trials {
 public:
  /// `runner` gives all the pictures one size.
  Trials(const Model& model, const SampleRunner& runner, const std::vector<fs::path>& images);

  /// Movement::loss() between the two models.
  double loss_of(const Model& quantized) const;

 private:
  struct Reference {
    Placement placement;
    std::vector<Tensor> values;  ///< The graph's inputs, and then those of `kept_`.
    ImageDetections detections;
  };

  Backend& backend_;
  Size size_;
  std::vector<std::string> kept_;
  std::vector<Reference> references_;
};

}  // namespace besra::quantize
