#include "formats/tensorflow/graph_def.hpp"

#include "core/limits.hpp"
#include "core/numbers.hpp"
#include "core/text.hpp"
#include "formats/protobuf/text.hpp"
#include "graph_def.text.h"

namespace besra::tensorflow {
namespace {

using schema::AttrValue;
using Owner = std::shared_ptr<const schema::NodeDef>;

DType dtype_of_code(schema::DataType type) {
  using enum DType;
  static const std::map<int, DType> kTypes{
      {1, kF32},   {2, kF64}, {3, kI32}, {4, kU8},   {5, kI16},   {6, kI8},   {9, kI64},
      {10, kBool}, {11, kI8}, {12, kU8}, {13, kI32}, {14, kBf16}, {17, kU16}, {19, kF16}};
  const int code = type == schema::DT_INVALID ? schema::DT_FLOAT : type;
  require(kTypes.contains(code), ErrorCode::kUnsupported, "Besra lacks TensorFlow's type {}{}",
          code, code == 7 ? " (strings). Export the model with an image tensor as its input" : "");
  return kTypes.at(code);
}

Shape shape_in(const schema::TensorShapeProto& shape) {
  Shape extents;
  for (const auto& axis : shape.dim()) extents.push_back(axis.size());
  require(std::ssize(extents) <= limits::kTensorRank, ErrorCode::kLimitExceeded,
          "a shape is past the limit of {} axes", limits::kTensorRank);
  return extents;
}

/// The last of the values repeats, and none stands for zeros.
template <class T, class Field>
Tensor repeated(const Field& field, const Shape& shape) {
  std::vector<T> values(field.begin(), field.end());
  require(std::ssize(values) <= element_count(shape), "{} values do not fit the shape {}",
          values.size(), shape);
  values.resize(element_count(shape), values.empty() ? 0 : values.back());
  return make_tensor(shape, values);
}

Tensor tensor_in(const schema::TensorProto& tensor, const Owner& owner) {
  const TensorType type{dtype_of_code(tensor.dtype()), shape_in(tensor.tensor_shape())};
  const std::string& content = tensor.tensor_content();
  if (type.dtype != DType::kBool && !content.empty() && content.size() == type.byte_size()) {
    return Tensor::borrow(type.dtype, type.shape, const_cast<char*>(content.data()), owner);
  }
  if (!content.empty()) return tensor_from_bytes(type, content);
  require(type.size() <= limits::kDerivedBytes / 16, ErrorCode::kLimitExceeded,
          "a tensor of the shape {} is too large to be given value by value", type.shape);
  switch (type.dtype) {
    case DType::kF32:
      return repeated<float>(tensor.float_val(), type.shape);
    case DType::kF64:
      return repeated<double>(tensor.double_val(), type.shape);
    case DType::kI64:
      return repeated<int64_t>(tensor.int64_val(), type.shape);
    case DType::kBool:
      return repeated<int64_t>(tensor.bool_val(), type.shape).to(type.dtype);
    case DType::kF16:
    case DType::kBf16: {
      const Tensor bits = repeated<int64_t>(tensor.half_val(), type.shape).to(DType::kU16);
      return Tensor::borrow(type.dtype, type.shape, bits.data()).clone();
    }
    default:
      return repeated<int64_t>(tensor.int_val(), type.shape).to(type.dtype);
  }
}

/// Nothing for the kinds that no operation here reads.
std::optional<Attribute> attribute_in(const AttrValue& value, const Owner& owner) {
  switch (value.value_case()) {
    case AttrValue::kS:
      return value.s();
    case AttrValue::kI:
      return value.i();
    case AttrValue::kB:
      return int64_t{value.b()};
    case AttrValue::kF:
      return value.f();
    case AttrValue::kTensor:
      return tensor_in(value.tensor(), owner);
    case AttrValue::kList:
      if (value.list().f().empty()) return protobuf::vector_of(value.list().i());
      return make_vector(protobuf::vector_of(value.list().f()));
    default:
      return std::nullopt;
  }
}

/// An empty one if the node lacks it.
const AttrValue& attribute_named(const schema::NodeDef& node, std::string_view key) {
  for (const auto& entry : node.attr()) {
    if (entry.key() == key) return entry.value();
  }
  return AttrValue::default_instance();
}

Edge edge_named(std::string_view input) {
  const std::size_t colon = input.rfind(':');
  if (colon == std::string_view::npos) return {input};
  return {input.substr(0, colon),
          parse_number<std::size_t>(input.substr(colon + 1), 0, limits::kNodes)};
}

}  // namespace

Operation Node::operation() const {
  Operation operation{std::string(type)};
  std::map<std::string_view, schema::DataType> types;
  for (const auto& entry : source->attr()) {
    if (entry.value().value_case() == AttrValue::kType) types[entry.key()] = entry.value().type();
    if (auto known = attribute_in(entry.value(), source))
      operation.attributes.emplace(entry.key(), *std::move(known));
  }
  if (type == "Shape" || type == "Size" || type == "Rank") operation.dtype = DType::kI32;
  if (type == "ArgMax" || type == "ArgMin") operation.dtype = DType::kI64;
  if (operation.dtype != DType::kF32) types.erase("T");
  for (const char* key : {"T", "Tparams", "Tidx", "dtype", "DstT", "out_type", "output_type"}) {
    const bool of_an_input = key == std::string_view("Tidx") && type != "Range";
    if (types.contains(key) && !of_an_input) operation.dtype = dtype_of_code(types[key]);
  }
  for (const std::string_view test : {"Less", "Greater", "Equal", "Logical"}) {
    if (type.find(test) != std::string_view::npos) operation.dtype = DType::kBool;
  }
  if (type == "Dequantize") operation.dtype = DType::kF32;
  return operation;
}

TensorInfo Node::input_info() const {
  Shape shape = shape_in(attribute_named(*source, "shape").shape());
  if (shape.empty()) shape = {-1, -1, -1, 3};
  return {std::string(name), dtype_of_code(attribute_named(*source, "dtype").type()), shape};
}

Tensor Node::value() const {
  const AttrValue& value = attribute_named(*source, "value");
  require(value.has_tensor(), "'{}' is no constant", printable(name));
  const Tensor tensor = tensor_in(value.tensor(), source);
  return is_float(tensor.dtype()) ? tensor.to(DType::kF32) : tensor;
}

void GraphDef::add(const Owner& source, int line) {
  require(std::ssize(nodes_) < limits::kNodes, ErrorCode::kLimitExceeded,
          "the graph is past the limit of {} nodes", limits::kNodes);
  Node& node = nodes_.emplace_back(Node{source->name(), source->op(), {}, source, line});
  for (const std::string& input : source->input()) {
    if (!input.starts_with('^')) node.inputs.push_back(edge_named(input));
  }
}

GraphDef::GraphDef(const Bytes& file, bool is_text) {
  // Each node is a message of its own, so that a weight keeps no more than itself in memory.
  schema::GraphDef graph;
  if (is_text) {
    const auto blocks = protobuf::blocks_named(
        protobuf::parse_text(as_text(file), descriptors::graph_def, graph), "node");
    for (int i = 0; i < graph.node_size(); ++i)
      add(std::make_shared<schema::NodeDef>(std::move(*graph.mutable_node(i))), blocks.at(i).line);
  } else {
    constexpr int kNode = schema::GraphDef::kNodeFieldNumber;
    protobuf::Fields fields = protobuf::parse(file.span, graph, {kNode});
    for (const protobuf::Encoded encoded : fields[kNode]) {
      const auto node = std::make_shared<schema::NodeDef>();
      protobuf::parse(encoded, *node);
      add(node, 0);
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
