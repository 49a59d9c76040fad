#include "formats/caffe/weights.hpp"

#include "core/text.hpp"
#include "network/writer.hpp"

namespace besra::caffe {
namespace {

using protobuf::Key;
using protobuf::Message;

/// Where a layer has its parts: they moved when `layers` became `layer`.
struct Syntax {
  Key layers, name, top, blobs, transform;
};
constexpr Syntax kSyntaxes[] = {
    {{"layer", 100}, {"name", 1}, {"top", 4}, {"blobs", 7}, {"transform_param", 100}},
    {{"layers", 2}, {"name", 4}, {"top", 3}, {"blobs", 6}, {"transform_param", 36}},
};

Shape shape_of(const Message& blob) {
  if (blob.has({"shape", 7})) return blob.message({"shape", 7}).integers({"dim", 1});
  if (!blob.has({"num", 1})) return {};
  return {blob.integer({"num", 1}), blob.integer({"channels", 2}), blob.integer({"height", 3}),
          blob.integer({"width", 4})};
}

Tensor values_of(const Message& blob) {
  if (blob.has({"data", 5})) return make_vector(blob.reals({"data", 5}));
  if (blob.has({"double_data", 8})) return make_vector(blob.reals<double>({"double_data", 8}));
  // NVIDIA's fork, and OpenCV's half-size models.
  constexpr Key kRaw{"raw_data", 12};
  require(blob.has(kRaw), ErrorCode::kUnsupported,
          "a blob has no floating-point data. Quantised blobs need their vendor's tools");
  constexpr DType kTypes[] = {DType::kF64, DType::kF32, DType::kF16};
  const DType dtype = kTypes[blob.choice({"raw_data_type", 10}, {"DOUBLE", "FLOAT", "FLOAT16"})];
  const std::string_view bytes = blob.text(kRaw);
  return tensor_from_bytes({dtype, {static_cast<int64_t>(bytes.size() / size_of(dtype))}}, bytes);
}

Tensor read_blob(const Message& blob) {
  const Shape shape = shape_of(blob);
  if (element_count(shape) == 0) return {DType::kF32, shape};
  const Tensor values = values_of(blob).to(DType::kF32);
  require(values.size() == element_count(shape), "a blob of the shape {} has {} values", shape,
          values.size());
  return values.reshaped(shape);
}

}  // namespace

Weights read_weights(std::string_view bytes) {
  Weights weights;
  const Message net = Message::from_binary(bytes);
  bool has_layers = false;
  bool has_transform = false;
  for (const Syntax& syntax : kSyntaxes) {
    for (const Message& layer : net.messages(syntax.layers)) {
      has_layers = true;
      const std::string name(layer.text(syntax.name));
      with_context(fmt::format("layer '{}'", printable(name)), [&] {
        if (layer.has(syntax.transform) && !std::exchange(has_transform, true)) {
          weights.transform = layer.message(syntax.transform);
        }
        std::vector<Tensor> blobs;
        for (const Message& blob : layer.messages(syntax.blobs)) blobs.push_back(read_blob(blob));
        const std::string top(layer.has(syntax.top) ? layer.texts(syntax.top).front() : "");
        if (!name.empty()) weights.layers[name] = {layer, top, syntax.layers.name == "layers"};
        if (blobs.empty()) return;
        weights.blobs[name] = std::move(blobs);
        weights.last_trained = name;
      });
    }
  }
  require(has_layers, "holds no Caffe layers");
  return weights;
}

}  // namespace besra::caffe
