#include <climits>
#include <set>

#include "formats/onnx/onnx.hpp"
#include "network/element_types.hpp"
#include "network/order.hpp"
#include "onnx.pb.h"

namespace besra {
namespace {

using onnx::AttributeProto;
using Domains = std::set<std::string>;

void write_graph(const Network& network, onnx::GraphProto& proto, Domains& domains);

void write_tensor(const Tensor& tensor, onnx::TensorProto& proto) {
  proto.set_data_type(static_cast<int>(onnx_code_of(tensor.dtype())));
  for (const int64_t extent : tensor.shape()) proto.add_dims(extent);
  proto.set_raw_data(tensor.data(), tensor.byte_size());
}

void write_info(const TensorInfo& info, bool states_shape, onnx::ValueInfoProto& proto) {
  proto.set_name(info.name);
  if (info.shape == Shape{kUntyped}) return;
  auto& type = *proto.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int>(onnx_code_of(info.dtype)));
  if (!states_shape) return;
  auto& shape = *type.mutable_shape();
  for (const int64_t extent : info.shape) {
    auto& dim = *shape.add_dim();
    if (extent >= 0) dim.set_dim_value(extent);
  }
}

struct AttributeWriter {
  AttributeProto& proto;
  Domains& domains;

  AttributeProto::AttributeType operator()(int64_t value) const {
    proto.set_i(value);
    return AttributeProto::INT;
  }
  AttributeProto::AttributeType operator()(float value) const {
    proto.set_f(value);
    return AttributeProto::FLOAT;
  }
  AttributeProto::AttributeType operator()(const std::string& value) const {
    proto.set_s(value);
    return AttributeProto::STRING;
  }
  AttributeProto::AttributeType operator()(const Tensor& value) const {
    write_tensor(value, *proto.mutable_t());
    return AttributeProto::TENSOR;
  }
  AttributeProto::AttributeType operator()(const std::vector<int64_t>& values) const {
    for (const int64_t value : values) proto.add_ints(value);
    return AttributeProto::INTS;
  }
  AttributeProto::AttributeType operator()(const std::vector<float>& values) const {
    for (const float value : values) proto.add_floats(value);
    return AttributeProto::FLOATS;
  }
  AttributeProto::AttributeType operator()(const std::vector<std::string>& values) const {
    for (const std::string& value : values) proto.add_strings(value);
    return AttributeProto::STRINGS;
  }
  AttributeProto::AttributeType operator()(const std::shared_ptr<const Network>& body) const {
    write_graph(*body, *proto.mutable_g(), domains);
    // These may have stated no type, or not be tensors, and a reader can work them out.
    for (onnx::ValueInfoProto& output : *proto.mutable_g()->mutable_output()) {
      if (!output.type().tensor_type().has_shape()) output.clear_type();
    }
    return AttributeProto::GRAPH;
  }
};

void write_layer(const Layer& layer, onnx::NodeProto& proto, Domains& domains) {
  proto.set_op_type(layer.type);
  proto.set_domain(layer.domain);
  domains.insert(layer.domain);
  for (const std::string& name : layer.inputs) proto.add_input(name);
  for (const std::string& name : layer.outputs) proto.add_output(name);
  for (const auto& [name, value] : layer.attributes) {
    AttributeProto& attribute = *proto.add_attribute();
    attribute.set_name(name);
    attribute.set_type(std::visit(AttributeWriter{attribute, domains}, value));
  }
}

void write_graph(const Network& network, onnx::GraphProto& proto, Domains& domains) {
  proto.set_name("network");
  for (const TensorInfo& info : network.inputs) write_info(info, true, *proto.add_input());
  for (const TensorInfo& info : network.outputs) {
    write_info(info, !info.shape.empty(), *proto.add_output());
  }
  for (const auto& [name, weight] : network.weights) {
    onnx::TensorProto& tensor = *proto.add_initializer();
    tensor.set_name(name);
    write_tensor(weight, tensor);
  }
  std::set<std::string_view> names;  // ONNX Runtime refuses two nodes of one name.
  for (const Layer& layer : network.layers) {
    onnx::NodeProto& node = *proto.add_node();
    if (names.insert(layer.name).second) node.set_name(layer.name);
    write_layer(layer, node, domains);
  }
}

/// Rewrites the layers whose form changed after kOwnOpset, up to opset 19.
void upgrade(Network& network) {
  for (Layer& layer : network.layers) {
    for (auto& [name, attribute] : layer.attributes) {
      auto* body = std::get_if<std::shared_ptr<const Network>>(&attribute);
      if (body == nullptr) continue;
      const auto copy = std::make_shared<Network>(**body);
      upgrade(*copy);
      *body = copy;
    }
    if (layer.type == "Split" && layer.inputs.size() == 1)
      layer.attributes["num_outputs"] = std::ssize(layer.outputs);
    const auto axes = layer.attributes.find("axes");
    if (!layer.type.starts_with("Reduce") || axes == layer.attributes.end()) continue;
    const auto* list = std::get_if<std::vector<int64_t>>(&axes->second);
    require(list != nullptr && !layer.outputs.empty(), "{} has no list of axes", describe(layer));
    network.weights[layer.inputs.emplace_back(layer.outputs[0] + "#axes")] = make_vector(*list);
    layer.attributes.erase(axes);
  }
}

/// Besra's importers write DeformConv at their usual opset, but ONNX has it only from 19 on.
Network at_valid_opset(Network network) {
  if (network.opset != kOwnOpset ||
      std::ranges::count(network.layers, "DeformConv", &Layer::type) == 0) {
    return network;
  }
  network.opset = 19;
  upgrade(network);
  return network;
}

}  // namespace

std::string write_onnx(const Network& given, const std::map<std::string, std::string>& metadata) {
  const Network network = at_valid_opset(given);
  onnx::ModelProto proto;
  // The oldest that has the opset: later ones add only types and fields that a Network lacks.
  proto.set_ir_version(network.opset <= 18 ? 8 : network.opset <= 20 ? 9 : 10);
  proto.set_producer_name("besra");
  Domains domains{""};
  write_graph(network, *proto.mutable_graph(), domains);
  for (const std::string& domain : domains) {
    auto& opset = *proto.add_opset_import();
    opset.set_domain(domain);
    const auto stated = network.other_opsets.find(domain);
    opset.set_version(domain.empty()                         ? network.opset
                      : stated != network.other_opsets.end() ? stated->second
                                                             : 1);
  }
  for (const auto& [key, value] : metadata) {
    auto& entry = *proto.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  require(proto.ByteSizeLong() < INT_MAX, ErrorCode::kLimitExceeded,
          "the model is past the 2 GiB that one ONNX file can hold");
  return proto.SerializeAsString();
}

}  // namespace besra
