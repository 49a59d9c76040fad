#pragma once

#include "formats/json.hpp"
#include "image/preprocess.hpp"

namespace besra {

/// What a preprocessor_config.json describes. What it leaves out is as in the processor that it
/// names, or else in that of config.json's `model_type`, or else in DETR's. `version` is the major
/// version of the Transformers that saved the model.
Preprocess read_image_processor(const Json& config, std::string_view model_type = {},
                                int version = 4);

}  // namespace besra
