#pragma once

#include <map>

#include "core/tensor.hpp"
#include "formats/protobuf/message.hpp"

namespace besra::caffe {

struct TrainedLayer {
  protobuf::Message message;
  std::string top;      ///< The first.
  bool is_old = false;  ///< In the syntax `layers`.
};

/// What a caffemodel holds. It is the whole network that was trained, data layers included.
struct Weights {
  std::map<std::string, std::vector<Tensor>, std::less<>> blobs;  ///< By layer, as f32.
  std::map<std::string, TrainedLayer, std::less<>> layers;
  std::string last_trained;     ///< The last layer that has blobs.
  protobuf::Message transform;  ///< The first data layer's transform_param, if it was kept.
};

Weights read_weights(std::string_view bytes);

}  // namespace besra::caffe
