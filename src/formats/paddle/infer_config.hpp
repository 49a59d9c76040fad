#pragma once

#include "core/file.hpp"
#include "detect/model.hpp"

namespace besra {

/// Takes pre-processing, labels and NMS settings from the infer_cfg.yml (PaddleDetection) or
/// inference.yml (PaddleX) in `folder`, if there is one and the model's input is Paddle's `image`.
void apply_infer_config(Model& model, const fs::path& folder);

}  // namespace besra
