#pragma once

#include "formats/transformers/blocks/layers.hpp"

namespace besra::transformers {

/// Adds a backbone on `image`, and gives the maps that its `config` selects, finest first. `name`
/// is its module in the checkpoint.
using Backbone = std::vector<Features>(Layers& net, const Config& config, const std::string& name,
                                       const Value& image);

/// The one that the config's model_type names, or else a ResNet.
Backbone add_backbone;

Backbone add_convnext;
Backbone add_swin;
Backbone add_resnet;
Backbone add_timm_backbone;
Backbone add_hgnet_v2;
Backbone add_dinov3;
Backbone add_rf_detr_dinov2;
Backbone add_lw_detr_vit;

/// The stages that out_features or out_indices select, in rising order, or else the last. The stem
/// is 0, and the others count from 1 to `stages`.
Ints selected_stages(const Config& config, int64_t stages);
/// What configs and weights call such a stage: "stem", "stage1".
std::string stage_name(int64_t stage);

}  // namespace besra::transformers
