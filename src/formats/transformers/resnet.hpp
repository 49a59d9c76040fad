#pragma once

#include "formats/transformers/detr.hpp"
#include "network/builder.hpp"

namespace besra {

struct Features {
  std::string value;  ///< [N, channels, H, W]
  int64_t channels = 0;
};

/// Adds the ResNet that a DETR's `config` names, timm's or transformers' own, up to its last stage.
Features add_resnet(NetworkBuilder& builder, const Json& config, const WeightSource& weights,
                    const std::string& image);

}  // namespace besra
