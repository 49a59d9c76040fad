#include "formats/tensorflow/graph_def.hpp"

#include "core/limits.hpp"
#include "core/numbers.hpp"
#include "core/text.hpp"

namespace besra::tensorflow {
namespace {

using protobuf::Key;
using protobuf::Message;

constexpr Key kAttributes{"attr", 5};
constexpr Key kKey{"key", 1};
constexpr Key kValue{"value", 2};
// The fields of an AttrValue. Its list has the first three too.
constexpr Key kString{"s", 2};
constexpr Key kInteger{"i", 3};
constexpr Key kReal{"f", 4};
constexpr Key kFlag{"b", 5};
constexpr Key kType{"type", 6};
constexpr Key kShape{"shape", 7};
constexpr Key kTensor{"tensor", 8};
constexpr Key kList{"list", 1};

DType dtype_in(const Message& message, Key key) {
  using enum DType;
  static const std::map<int, DType> kTypes{
      {1, kF32},   {2, kF64}, {3, kI32}, {4, kU8},   {5, kI16},   {6, kI8},   {9, kI64},
      {10, kBool}, {11, kI8}, {12, kU8}, {13, kI32}, {14, kBf16}, {17, kU16}, {19, kF16}};
  const int code =
      message.choice(key, {"DT_INVALID", "DT_FLOAT",   "DT_DOUBLE", "DT_INT32",      "DT_UINT8",
                           "DT_INT16",   "DT_INT8",    "DT_STRING", "DT_COMPLEX64",  "DT_INT64",
                           "DT_BOOL",    "DT_QINT8",   "DT_QUINT8", "DT_QINT32",     "DT_BFLOAT16",
                           "DT_QINT16",  "DT_QUINT16", "DT_UINT16", "DT_COMPLEX128", "DT_HALF"},
                     1);
  require(kTypes.contains(code), ErrorCode::kUnsupported, "Besra lacks TensorFlow's type {}{}",
          code, code == 7 ? " (strings). Export the model with an image tensor as its input" : "");
  return kTypes.at(code);
}

Shape shape_in(const Message& shape) {
  Shape extents;
  for (const Message& axis : shape.messages({"dim", 2}))
    extents.push_back(axis.integer({"size", 1}));
  require(std::ssize(extents) <= limits::kTensorRank, ErrorCode::kLimitExceeded,
          "a shape is past the limit of {} axes", limits::kTensorRank);
  return extents;
}

/// The last of the values repeats, and none stands for zeros.
template <class T>
Tensor repeated(std::vector<T> values, const Shape& shape) {
  require(std::ssize(values) <= element_count(shape), "{} values do not fit the shape {}",
          values.size(), shape);
  values.resize(element_count(shape), values.empty() ? 0 : values.back());
  return make_tensor(shape, values);
}

Tensor tensor_in(const Message& tensor) {
  const TensorType type{dtype_in(tensor, {"dtype", 1}),
                        shape_in(tensor.message({"tensor_shape", 2}))};
  const std::string_view content = tensor.text({"tensor_content", 4});
  if (!content.empty()) return tensor_from_bytes(type, content);
  require(type.size() <= limits::kDerivedBytes / 16, ErrorCode::kLimitExceeded,
          "a tensor of the shape {} is too large to be given value by value", type.shape);
  switch (type.dtype) {
    case DType::kF32:
      return repeated(tensor.reals({"float_val", 5}), type.shape);
    case DType::kF64:
      return repeated(tensor.reals<double>({"double_val", 6}), type.shape);
    case DType::kI64:
      return repeated(tensor.integers({"int64_val", 10}), type.shape);
    case DType::kBool:
      return repeated(tensor.integers({"bool_val", 11}), type.shape).to(type.dtype);
    case DType::kF16:
    case DType::kBf16: {
      const Tensor bits = repeated(tensor.integers({"half_val", 13}), type.shape).to(DType::kU16);
      return Tensor::borrow(type.dtype, type.shape, bits.data()).clone();
    }
    default:
      return repeated(tensor.integers({"int_val", 7}), type.shape).to(type.dtype);
  }
}

/// Nothing for the kinds that no operation here reads.
std::optional<Attribute> attribute_in(const Message& value) {
  if (value.has(kString)) return std::string(value.text(kString));
  if (value.has(kInteger)) return value.integer(kInteger);
  if (value.has(kFlag)) return value.integer(kFlag);
  if (value.has(kReal)) return value.real(kReal);
  if (value.has(kTensor)) return tensor_in(value.message(kTensor));
  if (!value.has(kList)) return std::nullopt;
  const Message list = value.message(kList);
  if (list.has(kReal)) return make_vector(list.reals(kReal));
  return list.integers(kInteger);
}

Edge edge_named(std::string_view input) {
  const std::size_t colon = input.rfind(':');
  if (colon == std::string_view::npos) return {input};
  return {input.substr(0, colon),
          parse_number<std::size_t>(input.substr(colon + 1), 0, limits::kNodes)};
}

}  // namespace

Message Node::attribute(std::string_view key) const {
  for (const Message& entry : message.messages(kAttributes)) {
    if (entry.text(kKey) == key) return entry.message(kValue);
  }
  return {};
}

Operation Node::operation() const {
  Operation operation{std::string(type)};
  std::map<std::string_view, Message> types;
  for (const Message& entry : message.messages(kAttributes)) {
    const Message value = entry.message(kValue);
    if (value.has(kType)) types[entry.text(kKey)] = value;
    if (auto known = attribute_in(value))
      operation.attributes.emplace(entry.text(kKey), *std::move(known));
  }
  if (type == "Shape" || type == "Size" || type == "Rank") operation.dtype = DType::kI32;
  if (type == "ArgMax" || type == "ArgMin") operation.dtype = DType::kI64;
  if (operation.dtype != DType::kF32) types.erase("T");
  for (const char* key : {"T", "Tparams", "Tidx", "dtype", "DstT", "out_type", "output_type"}) {
    const bool of_an_input = key == std::string_view("Tidx") && type != "Range";
    if (types.contains(key) && !of_an_input) operation.dtype = dtype_in(types[key], kType);
  }
  for (const std::string_view test : {"Less", "Greater", "Equal", "Logical"}) {
    if (type.find(test) != std::string_view::npos) operation.dtype = DType::kBool;
  }
  if (type == "Dequantize") operation.dtype = DType::kF32;
  return operation;
}

TensorInfo Node::input_info() const {
  Shape shape = shape_in(attribute("shape").message(kShape));
  if (shape.empty()) shape = {-1, -1, -1, 3};
  return {std::string(name), dtype_in(attribute("dtype"), kType), shape};
}

Tensor Node::value() const {
  const Message value = attribute("value");
  require(value.has(kTensor), "'{}' is no constant", printable(name));
  const Tensor tensor = tensor_in(value.message(kTensor));
  return is_float(tensor.dtype()) ? tensor.to(DType::kF32) : tensor;
}

GraphDef::GraphDef(const Message& graph) : message_(graph) {
  for (const Message& entry : graph.messages({"node", 1})) {
    require(std::ssize(nodes_) < limits::kNodes, ErrorCode::kLimitExceeded,
            "the graph is past the limit of {} nodes", limits::kNodes);
    Node& node =
        nodes_.emplace_back(Node{entry.text({"name", 1}), entry.text({"op", 2}), {}, entry});
    for (const std::string_view input : entry.texts({"input", 3})) {
      if (!input.starts_with('^')) node.inputs.push_back(edge_named(input));
    }
  }
  for (const Node& node : nodes_) {
    require(by_name_.emplace(node.name, &node).second, "two nodes have the name '{}'",
            printable(node.name));
  }
}

void GraphDef::fall_back_on(const GraphDef& other) {
  by_name_.insert(other.by_name_.begin(), other.by_name_.end());
}

const Node* GraphDef::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

const Node& GraphDef::at(std::string_view name) const {
  const Node* node = find(name);
  require(node != nullptr, "there is no node '{}'", printable(name));
  return *node;
}

const Node* GraphDef::first(std::string_view type_prefix, std::string_view name_prefix) const {
  const auto found = std::ranges::find_if(nodes_, [&](const Node& node) {
    return node.type.starts_with(type_prefix) && node.name.starts_with(name_prefix);
  });
  return found == nodes_.end() ? nullptr : &*found;
}

}  // namespace besra::tensorflow
