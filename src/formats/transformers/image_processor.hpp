#pragma once

#include "formats/json.hpp"
#include "image/preprocess.hpp"

namespace besra {

/// What a preprocessor_config.json describes. What it leaves out is as for DETR.
Preprocess read_image_processor(const Json& config);

}  // namespace besra
