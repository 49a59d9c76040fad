#include "kserve.hpp"

#include <algorithm>
#include <cmath>

#include "besra/version.hpp"
#include "core/limits.hpp"
#include "core/numbers.hpp"
#include "responses.hpp"

namespace besra::serve {
namespace {

constexpr const char* kJsonLength = "inference-header-content-length";
/// Bounds the memory of a parsed request, and its depth.
constexpr std::ptrdiff_t kMostJsonValues = 1 << 23;

std::string_view datatype_of(DType dtype) {
  constexpr std::string_view kNames[] = {"FP32",  "FP16",   "BF16",   "FP64",  "INT8",
                                         "UINT8", "INT16",  "UINT16", "INT32", "UINT32",
                                         "INT64", "UINT64", "BOOL"};
  return kNames[static_cast<int>(dtype)];
}

bool is_real(DType dtype) { return dtype <= DType::kF64; }

Json describe(const std::string& name, DType dtype, const Shape& shape) {
  return {{"name", name}, {"datatype", datatype_of(dtype)}, {"shape", shape}};
}

Json describe(const std::vector<TensorInfo>& tensors) {
  Json list = Json::array();
  for (const TensorInfo& info : tensors)
    list.push_back(describe(info.name, info.dtype, info.shape));
  return list;
}

const Json& member(const Json& object, const char* name, bool (Json::*is_right)() const,
                   std::string_view kind) {
  const auto found = object.find(name);
  require(found != object.end() && ((*found).*is_right)(), "'{}' must be {}", name, kind);
  return *found;
}

bool has(const Json& object, const char* name) {
  return object.contains(name) && !object.at(name).is_null();
}

const Json* parameter(const Json& object, const char* name) {
  const auto parameters = object.find("parameters");
  if (parameters == object.end() || !has(*parameters, name)) return nullptr;
  return &parameters->at(name);
}

bool flag(const Json& object, const char* name, bool otherwise) {
  const Json* value = parameter(object, name);
  require(value == nullptr || value->is_boolean(), "'{}' must be true or false", name);
  return value != nullptr ? value->get<bool>() : otherwise;
}

std::size_t index_named(const Json& item, const std::vector<TensorInfo>& tensors,
                        std::string_view role) {
  const std::string name = member(item, "name", &Json::is_string, "a string");
  const auto found = std::ranges::find(tensors, name, &TensorInfo::name);
  require(found != tensors.end(), "the model has no {} '{}'", role, name.substr(0, 200));
  for (const char* extension : {"shared_memory_region", "classification"}) {
    require(parameter(item, extension) == nullptr, ErrorCode::kUnsupported,
            "this server has no '{}'", extension);
  }
  return found - tensors.begin();
}

void flatten(const Json& data, int depth, std::vector<const Json*>& values) {
  require(depth <= limits::kTensorRank, "'data' is nested too deeply");
  for (const Json& item : data)
    item.is_array() ? flatten(item, depth + 1, values) : values.push_back(&item);
}

Tensor from_json(const std::vector<const Json*>& values, DType dtype, const Shape& shape) {
  const Tensor wide(is_real(dtype) ? DType::kF64 : DType::kI64, shape);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Json& value = *values[i];
    const bool fits =
        is_real(dtype) ? value.is_number()
                       : value.is_number_integer() || (value.is_boolean() && dtype == DType::kBool);
    require(fits, "element {} is not of the type {}", i, datatype_of(dtype));
    if (is_real(dtype)) {
      wide.values<double>()[i] = value;
    } else {
      // Beyond these, a number would wrap on its way through 64 signed bits.
      const bool is_huge = value.is_number_unsigned() && value.get<std::uint64_t>() > INT64_MAX;
      require(dtype == DType::kU64 ? value.is_number_unsigned() : !is_huge,
              "element {} is out of the range of {}", i, datatype_of(dtype));
      wide.values<std::int64_t>()[i] =
          value.is_boolean() ? value.get<bool>() : value.get<std::int64_t>();
    }
  }
  Tensor tensor = wide.to(dtype);
  const Tensor back = tensor.to(wide.dtype());
  const bool is_kept =
      is_real(dtype)
          ? std::ranges::all_of(back.values<double>(), [](double x) { return std::isfinite(x); })
          : std::ranges::equal(back.values<std::int64_t>(), wide.values<std::int64_t>());
  require(is_kept, "an element is out of the range of {}", datatype_of(dtype));
  return tensor;
}

/// Takes its bytes from the front of `binary`. Nothing is allocated that the body does not fill.
Tensor read_tensor(const Json& item, DType dtype, std::string_view& binary) {
  const std::string datatype = member(item, "datatype", &Json::is_string, "a string");
  require(datatype == datatype_of(dtype), "is {}, not {}", datatype_of(dtype),
          datatype.substr(0, 20));
  Shape shape;
  double count = 1;
  for (const Json& extent : member(item, "shape", &Json::is_array, "a list")) {
    require(extent.is_number_unsigned() && extent.get<double>() <= limits::kTensorElements &&
                std::ssize(shape) < limits::kTensorRank,
            "'shape' must be at most {} whole numbers", limits::kTensorRank);
    count *= static_cast<double>(shape.emplace_back(extent));
  }
  const Json* size = parameter(item, "binary_data_size");
  if (size == nullptr) {
    std::vector<const Json*> values;
    flatten(member(item, "data", &Json::is_array, "a list"), 1, values);
    require(static_cast<double>(values.size()) == count, "has {} elements, but its shape has {}",
            values.size(), count);
    return from_json(values, dtype, shape);
  }
  const double bytes = count * static_cast<double>(size_of(dtype));
  require(size->is_number_unsigned() && size->get<double>() == bytes,
          "'binary_data_size' must be {} for its shape", bytes);
  require(bytes <= static_cast<double>(binary.size()), "needs {} bytes, but the body has {} left",
          bytes, binary.size());
  Tensor tensor(dtype, shape);
  binary.remove_prefix(binary.copy(static_cast<char*>(tensor.data()), tensor.byte_size()));
  if (dtype != DType::kBool) return tensor;
  return Tensor::borrow(DType::kU8, shape, tensor.data()).to(DType::kBool);
}

/// The JSON that a raw request leaves out: its `bytes` are the only input, and outputs are binary.
Json implied_json(const ModelInfo& info, std::size_t bytes) {
  require(info.inputs.size() == 1, "a request without JSON needs a model with one input");
  const TensorInfo& input = info.inputs[0];
  Shape shape = input.shape;
  if (std::ranges::count(shape, -1) > 1 && shape[0] == -1) shape[0] = 1;
  require(std::ranges::count(shape, -1) <= 1,
          "a request without JSON cannot tell the shape of the input '{}'", input.name);
  std::size_t step = size_of(input.dtype);
  for (const std::int64_t extent : shape) step *= std::max<std::int64_t>(extent, 1);
  std::ranges::replace(shape, -1, static_cast<std::int64_t>(bytes / step));
  Json item = describe(input.name, input.dtype, {});
  item["shape"] = std::vector<std::uint64_t>(shape.begin(), shape.end());
  item["parameters"]["binary_data_size"] = bytes;
  return {{"inputs", Json::array({item})}, {"parameters", {{"binary_data_output", true}}}};
}

Json parse(std::string_view text) {
  const auto starts_value = [](char c) { return c == ',' || c == '[' || c == '{'; };
  require(std::ranges::count_if(text, starts_value) <= kMostJsonValues, ErrorCode::kLimitExceeded,
          "the JSON has more than {} values: send binary tensors", kMostJsonValues);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    fail(ErrorCode::kInvalidData, "the request is not JSON: {:.300}", error.what());
  }
}

Json to_json(const Tensor& tensor) {
  const auto list = [](const auto& values) { return Json::array_t(values.begin(), values.end()); };
  if (tensor.dtype() == DType::kBool) return list(tensor.values<bool>());
  if (tensor.dtype() == DType::kU64) return list(tensor.values<std::uint64_t>());
  if (is_real(tensor.dtype())) return list(tensor.to(DType::kF64).values<double>());
  return list(tensor.to(DType::kI64).values<std::int64_t>());
}

}  // namespace

http::Response server_metadata() {
  return json_response({{"name", "besra"},
                        {"version", version()},
                        {"extensions", Json::array({"binary_tensor_data"})}});
}

http::Response model_metadata(const std::string& name, const ModelInfo& info) {
  return json_response({{"name", name},
                        {"versions", Json::array({kModelVersion})},
                        {"platform", "besra"},
                        {"inputs", describe(info.inputs)},
                        {"outputs", describe(info.outputs)}});
}

InferRequest read_infer_request(const http::Request& request, std::string_view body,
                                const ModelInfo& info) {
  const std::string stated = request.header(kJsonLength);
  const std::size_t length = stated.empty() ? body.size() : with_context(kJsonLength, [&] {
    return parse_number<std::size_t>(stated, 0, body.size());
  });
  const bool is_raw = length == 0 && !stated.empty();
  const Json json = is_raw ? implied_json(info, body.size()) : parse(body.substr(0, length));
  std::string_view binary = body.substr(length);

  InferRequest result{.inputs = std::vector<Input>(info.inputs.size())};
  if (has(json, "id")) result.id = member(json, "id", &Json::is_string, "a string");
  for (const Json& item : member(json, "inputs", &Json::is_array, "a list")) {
    const std::size_t index = index_named(item, info.inputs, "input");
    with_context(fmt::format("input '{}'", info.inputs[index].name), [&] {
      require(!std::get<Tensor>(result.inputs[index]), "is given twice");
      result.inputs[index] = read_tensor(item, info.inputs[index].dtype, binary);
    });
  }
  for (std::size_t i = 0; i < info.inputs.size(); ++i) {
    require(static_cast<bool>(std::get<Tensor>(result.inputs[i])), "the input '{}' is missing",
            info.inputs[i].name);
  }
  require(binary.empty(), "the body has {} bytes that belong to no input", binary.size());

  const bool is_binary = flag(json, "binary_data_output", false);
  if (has(json, "outputs")) {
    for (const Json& item : member(json, "outputs", &Json::is_array, "a list")) {
      const std::size_t index = index_named(item, info.outputs, "output");
      require(std::ranges::count(result.outputs, index, &InferRequest::Output::index) == 0,
              "the output '{}' is asked for twice", info.outputs[index].name);
      require(parameter(item, "classification") == nullptr &&
                  parameter(item, "shared_memory_region") == nullptr,
              "the output '{}' can only be given whole, in the response", info.outputs[index].name);
      result.outputs.push_back({index, flag(item, "binary_data", is_binary)});
    }
  }
  if (result.outputs.empty()) {
    for (std::size_t i = 0; i < info.outputs.size(); ++i) result.outputs.push_back({i, is_binary});
  }
  return result;
}

http::Response infer_response(const std::string& name, const ModelInfo& info,
                              const InferRequest& request, const std::vector<Tensor>& outputs) {
  Json json = {{"model_name", name}, {"model_version", kModelVersion}, {"outputs", Json::array()}};
  if (request.id) json["id"] = *request.id;
  for (const auto [index, is_binary] : request.outputs) {
    const Tensor& tensor = outputs[index];
    Json& item = json["outputs"].emplace_back(
        describe(info.outputs[index].name, tensor.dtype(), tensor.shape()));
    if (is_binary) {
      item["parameters"]["binary_data_size"] = tensor.byte_size();
    } else {
      item["data"] = to_json(tensor);
    }
  }
  http::Response response = json_response(json);
  if (std::ranges::none_of(request.outputs, &InferRequest::Output::is_binary)) return response;
  response.content_type = "application/octet-stream";
  response.headers.emplace_back("Inference-Header-Content-Length",
                                std::to_string(response.body.size()));
  for (const auto [index, is_binary] : request.outputs) {
    if (!is_binary) continue;
    response.body.append(static_cast<const char*>(outputs[index].data()),
                         outputs[index].byte_size());
  }
  return response;
}

}  // namespace besra::serve
