#include "network/writer.hpp"

#include <cstring>

#include "core/limits.hpp"
#include "network/element_types.hpp"

namespace besra {

Names Writer::add_many(std::string type, Names inputs, int count, Attributes attributes) {
  require(count >= 1 && count <= limits::kNodes, "a layer cannot have {} outputs", count);
  add(std::move(type), std::move(inputs), std::move(attributes));
  Names& outputs = network_.layers.back().outputs;
  while (std::ssize(outputs) < count) outputs.push_back(fresh_name());
  return outputs;
}

std::string Writer::named(Name value, Name name) {
  add("Identity", {value});
  return network_.layers.back().outputs[0] = name;
}

Tensor Writer::constant(Name value) const {
  const auto found = network_.weights.find(value);
  return found == network_.weights.end() ? Tensor() : found->second;
}

std::string Writer::cast(Name x, DType dtype) {
  return add("Cast", {x}, {{"to", onnx_code_of(dtype)}});
}

std::string Writer::transpose(Name x, Ints order) {
  return add("Transpose", {x}, {{"perm", std::move(order)}});
}

std::string Writer::concat(Names parts, int64_t axis) {
  return add("Concat", std::move(parts), {{"axis", axis}});
}

std::string Writer::gather(Name x, Name indices, int64_t axis) {
  return add("Gather", {x, indices}, {{"axis", axis}});
}

std::string Writer::slice(Name x, int64_t axis, int64_t start, int64_t end) {
  return add("Slice", {x, ints({start}), ints({end}), ints({axis})});
}

std::string Writer::clip(Name x, float low, float high) {
  return add("Clip", {x, scalar(low), scalar(high)});
}

std::string Writer::affine(std::string x, float scale, float shift) {
  if (scale != 1) x = add("Mul", {x, scalar(scale)});
  return shift != 0 ? add("Add", {x, scalar(shift)}) : x;
}

std::string Writer::unit_length(Name x, const Ints& axes, float epsilon) {
  const std::string sum = add("ReduceSum", {add("Mul", {x, x}), ints(axes)});
  return add("Div", {x, add("Sqrt", {affine(sum, 1, epsilon)})});
}

std::string Writer::extents(Name x, int64_t first, int64_t last) {
  return slice(add("Shape", {x}), 0, first, last);
}

Tensor tensor_from_bytes(const TensorType& type, std::string_view bytes) {
  require(type.byte_size() == bytes.size(), "{} bytes of data do not fit {}", bytes.size(), type);
  Tensor tensor(type.dtype, type.shape);
  if (!bytes.empty()) std::memcpy(tensor.data(), bytes.data(), bytes.size());
  // Any other byte than 0 or 1 would not be a bool.
  if (type.dtype != DType::kBool) return tensor;
  return Tensor::borrow(DType::kU8, type.shape, tensor.data()).to(DType::kBool);
}

}  // namespace besra
