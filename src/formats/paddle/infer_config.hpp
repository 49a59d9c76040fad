#pragma once

#include "core/file.hpp"
#include "detect/model.hpp"

namespace besra {

/// Takes pre-processing, labels and NMS settings from the infer_cfg.yml (PaddleDetection) or
/// inference.yml (PaddleX) in `folder`, if there is one and the model's input is Paddle's `image`.
/// The user's `filter` takes the place of the file's, which Besra may lack.
void apply_infer_config(Model& model, const fs::path& folder,
                        std::optional<Interpolation> filter = {});

}  // namespace besra
