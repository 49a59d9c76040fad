#pragma once

#include <functional>
#include <string>

#include "formats/json.hpp"
#include "network/network.hpp"

namespace besra {

/// Gives the f32 weight that transformers calls `name`, in that shape, or throws.
using WeightSource = std::function<Tensor(const std::string& name, const Shape& shape)>;

/// The network of transformers' DetrForObjectDetection that `config` describes, for images of any
/// size: pixel_values, and a pixel_mask if they are padded, to logits and pred_boxes.
Network make_detr(const Json& config, int classes, const WeightSource& weights,
                  bool takes_mask = false);

}  // namespace besra
