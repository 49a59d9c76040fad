#pragma once

// The SSD exports of TensorFlow's Object Detection API. They resize each image in one loop and
// suppress its boxes in another. Both are recognised and replaced, not interpreted.

#include "detect/model.hpp"
#include "formats/tensorflow/graph_def.hpp"

namespace besra::tensorflow {

bool is_detection_api_export(const GraphDef& graph);
Model read_detection_api_export(const GraphDef& graph);

}  // namespace besra::tensorflow
