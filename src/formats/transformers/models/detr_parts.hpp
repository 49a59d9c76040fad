#pragma once

#include "formats/transformers/blocks/attention.hpp"
#include "formats/transformers/models/architectures.hpp"

// What DETR shares with the models whose configs and weights follow its own.
namespace besra::transformers {

/// Gives the weights the names of version 4, and refuses a panoptic model.
void prepare_detr_weights(Weights& weights);

/// Adds the backbone, however either version states it. `timm_stages` are those that the model
/// takes from a backbone of timm's unless the config names others.
std::vector<Features> add_detr_backbone(Layers& net, const Config& config, const Value& image,
                                        const Ints& timm_stages);

/// The layers of the "encoder" or the "decoder". `hidden` is the default of its ffn_dim.
LayerDesign detr_layer_design(const Config& config, const std::string& part, int64_t hidden);

/// [N or 1, H W, d_model]: the sine or learned position embedding of the cells of `mask`, from
/// cells_on_picture(). The sines count cells from `first`.
Value detr_positions(Layers& net, const Config& config, const Value& mask, float first);

/// [N, Q, 4]: the sigmoid of `deltas` plus the logits of `references`, which are [N or 1, Q, 2]
/// for points and [N, Q, 4] for boxes.
Value refine_boxes(Layers& net, const Value& deltas, const Value& references, bool are_boxes);

/// Names the two outputs, and gives the model the network.
void finish_detector(Layers& net, const Value& logits, const Value& boxes, int64_t queries,
                     int64_t columns, Model& model);

}  // namespace besra::transformers
