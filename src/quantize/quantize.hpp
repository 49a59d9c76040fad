#pragma once

#include "besra/calibration.hpp"
#include "detect/model.hpp"
#include "plan/backend.hpp"

namespace besra {

/// Whether any layer rounds a computed value to integers.
bool is_quantized(const Network& network);

/// Throws if INT8 is asked of a network that is not quantised.
void check_precision(const Network& network, Precision precision);

/// Quantises a completed model's network, and logs how far that moved its detections. `fixed` is
/// what the engine says of the picture's input, and `backend` runs the trials. The calibration's
/// images are files, as from list_samples().
void quantize_model(Model& model, const InputOptions& fixed, const Calibration& calibration,
                    const ImageOptions& reading, Backend& backend, int threads);

}  // namespace besra
