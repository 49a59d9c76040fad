#include <google/protobuf/io/coded_stream.h>

#include <climits>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "formats/onnx/onnx.hpp"
#include "formats/onnx/tensor_reader.hpp"
#include "network/element_types.hpp"
#include "network/order.hpp"
#include "onnx.pb.h"

namespace besra {
namespace onnx_format {
namespace {

using onnx::AttributeProto;
using onnx::FunctionProto;
using onnx::GraphProto;
using onnx::ModelProto;
using onnx::NodeProto;

// Fields that are newer than the oldest onnx.proto that Besra builds with.
constexpr int kNodeOverload = 8;
constexpr int kFunctionDefaults = 11;
constexpr int kFunctionOverload = 13;

std::string own_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

std::string last_text(const std::vector<Encoded>& field) {
  return std::string(field.empty() ? "" : Bytes{field.back()}.text());
}

struct Function {
  FunctionProto proto;
  std::vector<Encoded> nodes;
  std::vector<Encoded> defaults;
};

/// Domain, name and overload.
using FunctionKey = std::array<std::string, 3>;

/// What names mean where a node stands: in a function's body they are local to the call.
struct Call {
  std::string prefix;
  std::map<std::string, std::string> arguments;
  Attributes attributes;

  std::string value(const std::string& name) const {
    const auto found = arguments.find(name);
    return found != arguments.end() ? found->second : name.empty() ? name : prefix + name;
  }
};

TensorInfo read_info(const onnx::ValueInfoProto& proto, const Call& call, bool must_be_tensor) {
  TensorInfo info{.name = call.value(proto.name())};
  with_context(fmt::format("value '{}'", printable(proto.name())), [&] {
    const auto& type = proto.type().tensor_type();
    require(!must_be_tensor || proto.type().has_tensor_type() ||
                proto.type().value_case() == onnx::TypeProto::VALUE_NOT_SET,
            ErrorCode::kUnsupported, "a model's inputs and outputs must be tensors");
    if (type.elem_type() != 0) info.dtype = dtype_from_onnx(type.elem_type());
    require(type.shape().dim_size() <= limits::kTensorRank, ErrorCode::kLimitExceeded,
            "{} axes are past the limit of {}", type.shape().dim_size(), limits::kTensorRank);
    for (const auto& dim : type.shape().dim()) {
      info.shape.push_back(dim.has_dim_value() ? std::max<int64_t>(dim.dim_value(), -1) : -1);
    }
  });
  return info;
}

/// Files before IR version 2 do not state it.
AttributeProto::AttributeType type_of(const AttributeProto& proto, const Fields& fields) {
  if (proto.type() != AttributeProto::UNDEFINED) return proto.type();
  if (proto.has_f()) return AttributeProto::FLOAT;
  if (proto.has_i()) return AttributeProto::INT;
  if (proto.has_s()) return AttributeProto::STRING;
  if (fields.contains(AttributeProto::kTFieldNumber)) return AttributeProto::TENSOR;
  return proto.floats().empty() ? AttributeProto::INTS : AttributeProto::FLOATS;
}

/// The characters or numbers that a copy of it takes.
std::size_t length_of(const Attribute& attribute) {
  std::size_t length = 1;
  if (const auto* text = std::get_if<std::string>(&attribute)) length += text->size();
  if (const auto* list = std::get_if<std::vector<int64_t>>(&attribute)) length += list->size();
  if (const auto* list = std::get_if<std::vector<float>>(&attribute)) length += list->size();
  if (const auto* list = std::get_if<std::vector<std::string>>(&attribute)) {
    for (const std::string& text : *list) length += text.size() + 1;
  }
  return length;
}

void add_weight(Network& network, const std::string& name, Tensor tensor) {
  if (network.weights.emplace(name, std::move(tensor)).second) return;
  fail(ErrorCode::kInvalidData, "the value '{}' is defined twice", printable(name));
}

class Reader {
 public:
  Reader(const Bytes& bytes, const fs::path& folder, const OpenFile& open, int opset)
      : tensors_(bytes, folder, open),
        opset_(opset),
        bytes_left_(limits::kDerivedBytes / 16 + 8 * static_cast<int64_t>(bytes.size())) {}

  void add_function(Encoded encoded) {
    Function function;
    Fields fields = parse(encoded, function.proto,
                          {FunctionProto::kNodeFieldNumber, kFunctionDefaults, kFunctionOverload});
    function.nodes = std::move(fields[FunctionProto::kNodeFieldNumber]);
    function.defaults = std::move(fields[kFunctionDefaults]);
    const FunctionKey key{own_domain(function.proto.domain()), function.proto.name(),
                          last_text(fields[kFunctionOverload])};
    functions_[key] = std::move(function);
  }

  Network read_graph(Encoded encoded, const Call& call, int depth) {
    GraphProto proto;
    Fields fields =
        parse(encoded, proto,
              {GraphProto::kNodeFieldNumber, GraphProto::kInitializerFieldNumber,
               GraphProto::kSparseInitializerFieldNumber, GraphProto::kValueInfoFieldNumber});
    spend(proto.ByteSizeLong() + fields[GraphProto::kValueInfoFieldNumber].size());
    Network network{.opset = opset_};
    for (const Encoded weight : fields[GraphProto::kInitializerFieldNumber]) {
      auto [name, tensor] = tensors_.read(weight);
      add_weight(network, value(call, name), std::move(tensor));
    }
    for (const Encoded weight : fields[GraphProto::kSparseInitializerFieldNumber]) {
      auto [name, tensor] = tensors_.read_sparse(weight);
      add_weight(network, value(call, name), std::move(tensor));
    }
    for (const auto& input : proto.input()) {
      // Old exporters list every weight as an input too.
      if (network.weights.contains(value(call, input.name()))) continue;
      // A TensorInfo cannot say "a sequence" or "any rank", and a subgraph need not.
      const bool is_open = depth > 0 && !input.type().tensor_type().has_shape();
      network.inputs.push_back(is_open ? untyped(call.value(input.name()))
                                       : read_info(input, call, depth == 0));
    }
    for (const auto& output : proto.output()) {
      spend(value(call, output.name()).size());
      network.outputs.push_back(read_info(output, call, depth == 0));
    }
    for (const Encoded node : fields[GraphProto::kNodeFieldNumber]) {
      read_node(node, call, depth, network);
    }
    sort_layers(network);
    return network;
  }

 private:
  void read_node(Encoded encoded, const Call& call, int depth, Network& network) {
    require(depth <= limits::kNesting, ErrorCode::kLimitExceeded,
            "subgraphs and functions are nested past the limit of {}", limits::kNesting);
    require(++node_count_ <= limits::kNodes, ErrorCode::kLimitExceeded,
            "the network is past the limit of {} nodes", limits::kNodes);
    NodeProto proto;
    Fields fields = parse(encoded, proto, {NodeProto::kAttributeFieldNumber, kNodeOverload});
    spend(proto.ByteSizeLong() + call.prefix.size());
    Layer layer{.type = proto.op_type(), .domain = own_domain(proto.domain())};
    for (const std::string& name : proto.input()) layer.inputs.push_back(value(call, name));
    for (const std::string& name : proto.output()) layer.outputs.push_back(value(call, name));
    if (!proto.name().empty()) layer.name = call.prefix + proto.name();
    layer.name = name_of(layer);
    try {
      for (const Encoded attribute : fields[NodeProto::kAttributeFieldNumber]) {
        read_attribute(attribute, call, depth, layer.attributes);
      }
    } catch (const std::exception&) {
      rethrow_at(describe(layer));
    }

    const auto function =
        functions_.find({layer.domain, layer.type, last_text(fields[kNodeOverload])});
    if (function != functions_.end()) {
      inline_call(function->second, std::move(layer), depth + 1, network);
    } else if (const Tensor* constant = constant_of(layer)) {
      add_weight(network, layer.outputs.front(), *constant);
    } else {
      network.layers.push_back(std::move(layer));
    }
  }

  static const Tensor* constant_of(const Layer& layer) {
    const bool is_constant = layer.type == "Constant" && layer.domain.empty() &&
                             layer.outputs.size() == 1 && layer.attributes.size() == 1;
    return is_constant ? std::get_if<Tensor>(&layer.attributes.begin()->second) : nullptr;
  }

  void inline_call(const Function& function, Layer caller, int depth, Network& network) {
    const FunctionProto& proto = function.proto;
    if (std::ssize(caller.inputs) > proto.input_size() ||
        std::ssize(caller.outputs) > proto.output_size()) {
      fail(ErrorCode::kInvalidData, "{} has more inputs or outputs than its function",
           describe(caller));
    }
    Call call{.prefix = fmt::format("{}#{}/", caller.name, node_count_),
              .attributes = std::move(caller.attributes)};
    caller.inputs.resize(proto.input_size());
    spend(proto.ByteSizeLong());
    for (int i = 0; i < proto.input_size(); ++i) call.arguments[proto.input(i)] = caller.inputs[i];
    for (int i = 0; i < std::ssize(caller.outputs); ++i) {
      const std::string& output = caller.outputs[i];
      if (output.empty() || call.arguments.emplace(proto.output(i), output).second) continue;
      // The function returns an input, or one value twice.
      network.layers.push_back({.type = "Identity",
                                .name = caller.name,
                                .inputs = {value(call, proto.output(i))},
                                .outputs = {output}});
    }
    for (const Encoded fallback : function.defaults) {
      read_attribute(fallback, Call{}, depth, call.attributes);
    }
    for (const Encoded node : function.nodes) read_node(node, call, depth, network);
  }

  /// Leaves an attribute that is there already as it is.
  void read_attribute(Encoded encoded, const Call& call, int depth, Attributes& attributes) {
    AttributeProto proto;
    const Fields fields = parse(encoded, proto,
                                {AttributeProto::kTFieldNumber, AttributeProto::kGFieldNumber,
                                 AttributeProto::kSparseTensorFieldNumber});
    spend(proto.ByteSizeLong() + 1);
    if (proto.ref_attr_name().empty()) {
      attributes.emplace(proto.name(), attribute_value(proto, fields, call, depth));
    } else if (const auto given = call.attributes.find(proto.ref_attr_name());
               given != call.attributes.end()) {
      require(!std::holds_alternative<std::shared_ptr<const Network>>(given->second),
              ErrorCode::kUnsupported, "a subgraph as a function's attribute is not supported");
      spend(length_of(given->second));
      attributes.emplace(proto.name(), given->second);
    }
  }

  Attribute attribute_value(const AttributeProto& proto, const Fields& fields, const Call& call,
                            int depth) {
    const auto field = [&](int number) {
      require(fields.contains(number), "the attribute '{}' has no value", printable(proto.name()));
      return fields.at(number).back();
    };
    switch (type_of(proto, fields)) {
      case AttributeProto::FLOAT:
        return proto.f();
      case AttributeProto::INT:
        return proto.i();
      case AttributeProto::STRING:
        return proto.s();
      case AttributeProto::FLOATS:
        return std::vector<float>(proto.floats().begin(), proto.floats().end());
      case AttributeProto::INTS:
        return std::vector<int64_t>(proto.ints().begin(), proto.ints().end());
      case AttributeProto::STRINGS:
        return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
      case AttributeProto::TENSOR:
        return tensors_.read(field(AttributeProto::kTFieldNumber)).tensor;
      case AttributeProto::SPARSE_TENSOR:
        return tensors_.read_sparse(field(AttributeProto::kSparseTensorFieldNumber)).tensor;
      case AttributeProto::GRAPH:
        return std::make_shared<const Network>(
            read_graph(field(AttributeProto::kGFieldNumber), call, depth + 1));
      default:
        fail(ErrorCode::kUnsupported, "the attribute '{}' is a {}, which is not supported",
             printable(proto.name()), AttributeProto::AttributeType_Name(proto.type()));
    }
  }

  std::string value(const Call& call, const std::string& name) {
    std::string result = call.value(name);
    spend(result.size() + 1);
    return result;
  }

  void spend(std::size_t bytes) {
    bytes_left_ -= static_cast<int64_t>(bytes);
    require(bytes_left_ >= 0, ErrorCode::kLimitExceeded,
            "the model's functions expand to far more than the size of its file");
  }

  TensorReader tensors_;
  int opset_;
  std::map<FunctionKey, Function> functions_;
  int64_t node_count_ = 0;
  /// Each call of a function reads its body again, so a small file can ask for any amount of work.
  int64_t bytes_left_;
};

int find_opset(const ModelProto& proto) {
  for (const auto& entry : proto.opset_import()) {
    if (!own_domain(entry.domain()).empty()) continue;
    require(0 < entry.version() && entry.version() < 1000, "{} is not an opset", entry.version());
    return static_cast<int>(entry.version());
  }
  // A model needs none if it has only other domains' operators, or dates from before opsets.
  require(!proto.opset_import().empty() || proto.ir_version() < 3,
          "the ONNX model states no opset: the file may be cut short");
  return proto.opset_import().empty() ? 1 : kOwnOpset;
}

}  // namespace
}  // namespace onnx_format

bool is_onnx(const Bytes& bytes) try {
  constexpr int kGraph = onnx::ModelProto::kGraphFieldNumber;
  onnx::ModelProto proto;
  return onnx_format::parse(bytes.span, proto, {kGraph})[kGraph].size() == 1 &&
         proto.ir_version() > 0;
} catch (const Error&) {
  return false;
}

Model read_onnx(const Bytes& bytes, const fs::path& folder, const OpenFile& open) {
  using namespace onnx_format;
  ModelProto proto;
  Fields fields = parse(bytes.span, proto,
                        {ModelProto::kGraphFieldNumber, ModelProto::kFunctionsFieldNumber,
                         ModelProto::kTrainingInfoFieldNumber});
  require(fields[ModelProto::kGraphFieldNumber].size() == 1,
          "this is not an ONNX model: it has no graph");
  Reader reader(bytes, folder, open, find_opset(proto));
  for (const Encoded function : fields[ModelProto::kFunctionsFieldNumber]) {
    reader.add_function(function);
  }
  Model model{.format = "ONNX",
              .network = reader.read_graph(fields[ModelProto::kGraphFieldNumber].front(), {}, 0)};
  require(!model.network.outputs.empty(), "the ONNX model has no outputs");
  for (const auto& entry : proto.opset_import()) {
    if (own_domain(entry.domain()).empty()) continue;
    model.network.other_opsets[entry.domain()] =
        static_cast<int>(std::clamp<int64_t>(entry.version(), 0, INT_MAX));
  }
  for (const auto& entry : proto.metadata_props()) model.metadata[entry.key()] = entry.value();
  const std::string producer = proto.producer_name() + " " + proto.producer_version();
  model.notes.push_back(fmt::format("ONNX opset {}{}{}", model.network.opset,
                                    proto.producer_name().empty() ? "" : ", written by ",
                                    proto.producer_name().empty() ? "" : trim(producer)));
  return model;
}

std::set<std::string> external_locations(const Bytes& bytes) {
  // An entry of external_data up to its value's length, however deep in the model its tensor is.
  constexpr std::string_view kEntry = "\x0A\x08location\x12";
  std::set<std::string> locations;
  std::string_view rest = bytes.text();
  for (std::size_t at = 0; (at = rest.find(kEntry)) != std::string_view::npos;) {
    rest.remove_prefix(at + kEntry.size());
    google::protobuf::io::CodedInputStream stream(
        reinterpret_cast<const std::uint8_t*>(rest.data()),
        static_cast<int>(std::min<std::size_t>(rest.size(), PATH_MAX)));
    int size = 0;
    std::string location;
    if (!stream.ReadVarintSizeAsInt(&size) || !stream.ReadString(&location, size)) continue;
    rest.remove_prefix(stream.CurrentPosition());
    locations.insert(std::move(location));
  }
  return locations;
}

Tensor read_onnx_tensor(const Bytes& bytes) {
  return onnx_format::TensorReader(bytes, {}, map_file).read(bytes.span).tensor;
}

}  // namespace besra
