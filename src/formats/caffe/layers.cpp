#include "formats/caffe/layers.hpp"

namespace besra::caffe {

Names LayerContext::values() const {
  Names names;
  for (const Blob& blob : bottoms) names.push_back(blob.value);
  return names;
}

int LayerContext::axis(protobuf::Key key, int fallback) const {
  const int64_t axis = param.integer(key, fallback);
  require(axis >= -rank() && axis < rank(), "{} is {}, but the input has {} axes", key.name, axis,
          rank());
  return static_cast<int>(axis < 0 ? axis + rank() : axis);
}

Tensor LayerContext::weight(std::size_t index, Shape shape) const {
  require(index < weights.size(),
          "the caffemodel has {} blobs for it, but it needs {} or more. Do the two files belong "
          "together?",
          weights.size(), index + 1);
  const Tensor& blob = weights[index];
  const Shape wanted = shape;
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    *open = blob.size() / std::max<int64_t>(element_count(shape), 1);
  }
  require(blob.size() > 0 && element_count(shape) == blob.size(),
          "the caffemodel's blob {} has the shape {}, which does not fit {}", index, blob.shape(),
          wanted);
  return blob.reshaped(shape);
}

void LayerContext::refuse(std::initializer_list<protobuf::Key> keys) const {
  for (const protobuf::Key key : keys) {
    require(!param.has(key), ErrorCode::kUnsupported, "Besra lacks '{}'", key.name);
  }
}

Ints read_pair(const protobuf::Message& param, protobuf::Key both, protobuf::Key y, protobuf::Key x,
               int64_t fallback) {
  Ints pair = param.integers(both);
  require(pair.size() <= 2, ErrorCode::kUnsupported, "'{}' has more than two axes", both.name);
  pair.resize(2, pair.empty() ? fallback : pair[0]);
  return {param.integer(y, pair[0]), param.integer(x, pair[1])};
}

Attributes read_window(const protobuf::Message& param) {
  const Ints kernel = read_pair(param, "kernel_size", "kernel_h", "kernel_w", 0);
  require(kernel[0] > 0 && kernel[1] > 0, "needs a kernel_size");
  const Ints pad = read_pair(param, "pad", "pad_h", "pad_w", 0);
  return {{"kernel_shape", kernel},
          {"strides", read_pair(param, "stride", "stride_h", "stride_w", 1)},
          {"pads", Ints{pad[0], pad[1], pad[0], pad[1]}}};
}

}  // namespace besra::caffe
