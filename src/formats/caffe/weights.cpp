#include "formats/caffe/weights.hpp"

#include "core/text.hpp"
#include "formats/protobuf/binary.hpp"
#include "network/writer.hpp"

namespace besra::caffe {
namespace {

Shape shape_of(const trained::Blob& blob) {
  if (blob.has_shape()) return protobuf::vector_of(blob.shape().dim());
  if (!blob.has_num()) return {};
  return {blob.num(), blob.channels(), blob.height(), blob.width()};
}

/// Takes them out of `blob`, so that there is one copy.
Tensor values_of(trained::Blob& blob) {
  if (!blob.data().empty()) {
    const auto owner =
        std::make_shared<google::protobuf::RepeatedField<float>>(std::move(*blob.mutable_data()));
    return Tensor::borrow(DType::kF32, {owner->size()}, owner->mutable_data(), owner);
  }
  if (!blob.double_data().empty()) return make_vector(protobuf::vector_of(blob.double_data()));
  require(blob.has_raw_data(), ErrorCode::kUnsupported,
          "a blob has no floating-point data. Quantised blobs need their vendor's tools");
  constexpr DType kTypes[] = {DType::kF64, DType::kF32, DType::kF16};
  const int code = blob.raw_data_type();
  require(code >= 0 && code < std::ssize(kTypes), ErrorCode::kUnsupported,
          "'raw_data_type' cannot be {}. Is the file damaged?", code);
  const std::string& bytes = blob.raw_data();
  const auto count = static_cast<int64_t>(bytes.size() / size_of(kTypes[code]));
  return tensor_from_bytes({kTypes[code], {count}}, bytes);
}

Tensor read_blob(trained::Blob& blob) {
  const Shape shape = shape_of(blob);
  if (element_count(shape) == 0) return {DType::kF32, shape};
  const Tensor values = values_of(blob).to(DType::kF32);
  require(values.size() == element_count(shape), "a blob of the shape {} has {} values", shape,
          values.size());
  return values.reshaped(shape);
}

template <class Layer>
void add_trained(protobuf::Encoded encoded, Weights& weights) {
  Layer layer;
  protobuf::parse(encoded, layer);
  const std::string& name = layer.name();
  if (layer.has_transform_param() && !weights.transform)
    weights.transform = layer.transform_param();
  if (!name.empty()) {
    weights.layers[name] = {layer.top().empty() ? "" : layer.top(0), layer.convolution_param(),
                            layer.pooling_param()};
  }
  if (layer.blobs().empty()) return;
  std::vector<Tensor> blobs;
  with_context(fmt::format("layer '{}'", printable(name)), [&] {
    for (trained::Blob& blob : *layer.mutable_blobs()) blobs.push_back(read_blob(blob));
  });
  weights.blobs[name] = std::move(blobs);
  weights.last_trained = name;
}

}  // namespace

Weights read_weights(const Bytes& bytes) {
  using trained::Net;
  Net net;
  // One layer is parsed at a time, so that what Besra does not keep of it is soon freed.
  protobuf::Fields layers =
      protobuf::parse(bytes.span, net, {Net::kLayerFieldNumber, Net::kLayersFieldNumber});
  require(!layers.empty(), "holds no Caffe layers");
  Weights weights;
  for (const auto layer : layers[Net::kLayerFieldNumber])
    add_trained<trained::Layer>(layer, weights);
  for (const auto layer : layers[Net::kLayersFieldNumber])
    add_trained<trained::OldLayer>(layer, weights);
  return weights;
}

}  // namespace besra::caffe
