#pragma once

#include "formats/json.hpp"
#include "image/preprocess.hpp"

namespace besra {

/// Of the Transformers that saved a model. Only old ones omit it.
struct SavedVersion {
  int major = 4;
  int minor = 0;
  auto operator<=>(const SavedVersion&) const = default;
};

/// What a preprocessor_config.json describes. What it leaves out is as in the processor that it
/// names, or else in that of config.json's `model_type`, or else in DETR's.
Preprocess read_image_processor(const Json& config, std::string_view model_type = {},
                                SavedVersion version = {});

}  // namespace besra
