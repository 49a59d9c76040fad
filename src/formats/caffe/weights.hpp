#pragma once

#include <map>
#include <optional>

#include "caffemodel.pb.h"
#include "core/file.hpp"
#include "core/tensor.hpp"

namespace besra::caffe {

struct TrainedLayer {
  std::string top;  ///< The first.
  trained::Convolution convolution;
  trained::Pooling pooling;
};

/// What a caffemodel holds. It is the whole network that was trained, data layers included.
struct Weights {
  std::map<std::string, std::vector<Tensor>, std::less<>> blobs;  ///< By layer, as f32.
  std::map<std::string, TrainedLayer, std::less<>> layers;
  std::string last_trained;                     ///< The last layer that has blobs.
  std::optional<trained::Transform> transform;  ///< The first data layer's, if it was kept.
};

Weights read_weights(const Bytes& bytes);

}  // namespace besra::caffe
