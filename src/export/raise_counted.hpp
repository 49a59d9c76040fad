#pragma once

// The primitives of counted tensors in ONNX's operators, whose results are padded to the capacity.

#include "graph/ops.hpp"
#include "network/writer.hpp"

namespace besra {

// These give the places and the counts.
Names write_compact(Writer& w, const std::string& flags, int64_t size);
Names write_nms(Writer& w, const op::Nms& nms, const std::string& boxes, const std::string& scores,
                const Shape& scores_shape);

/// The maps among `inputs`, and the result, are channels-first. `types` are the graph's.
std::string write_roi_align(Writer& w, const op::RoiAlign& align, const Names& inputs,
                            std::span<const TensorType> types);

}  // namespace besra
