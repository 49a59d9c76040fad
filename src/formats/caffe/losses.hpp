#pragma once

// A caffemodel holds the layers that were trained, which can show what its prototxt has lost.

#include "formats/caffe/weights.hpp"
#include "prototxt.pb.h"

namespace besra::caffe {

/// Throws if `layer` is silent on a parameter that was not the default in training. One that
/// states another value was edited on purpose.
void refuse_lost_parameters(const schema::Layer& layer, const TrainedLayer& trained);

}  // namespace besra::caffe
