#include "formats/paddle/program.hpp"

#include "core/limits.hpp"
#include "core/text.hpp"

namespace besra::paddle {
namespace {

using protobuf::Message;

constexpr int64_t kDenseTensor = 7;

TensorType type_in(const Message& description) {
  using enum DType;
  static const std::map<int64_t, DType> kTypes{{0, kBool}, {1, kI16},  {2, kI32}, {3, kI64},
                                               {4, kF16},  {5, kF32},  {6, kF64}, {20, kU8},
                                               {21, kI8},  {22, kBf16}};
  const int64_t code = description.integer({"data_type", 1});
  require(kTypes.contains(code), ErrorCode::kUnsupported, "Besra lacks Paddle's type {}", code);
  TensorType type{kTypes.at(code), description.integers({"dims", 2})};
  require(type.rank() <= limits::kTensorRank, ErrorCode::kLimitExceeded,
          "a tensor is past the limit of {} axes", limits::kTensorRank);
  return type;
}

Slots slots_in(const std::vector<Message>& entries) {
  Slots slots;
  for (const Message& entry : entries) {
    const auto names = entry.texts({"arguments", 2});
    if (!names.empty()) slots[entry.text({"parameter", 1})] = names;
  }
  return slots;
}

}  // namespace

std::vector<double> OpDesc::numbers(std::string_view name) const {
  const auto found = attributes.find(name);
  if (found == attributes.end()) return {};
  const Message& value = found->second;
  require(
      !value.has({"var_name", 17}) && !value.has({"vars_name", 18}) && !value.has({"scalar", 20}),
      ErrorCode::kUnsupported, "Besra needs the attribute '{}' as plain numbers", name);
  std::vector<double> all = value.reals<double>({"float64s", 16});
  const auto append = [&](const auto& more) { all.insert(all.end(), more.begin(), more.end()); };
  append(value.reals<double>({"float64", 19}));
  for (const protobuf::Key key : {protobuf::Key{"f", 4}, {"floats", 7}}) append(value.reals(key));
  for (const protobuf::Key key :
       {protobuf::Key{"i", 3}, {"ints", 6}, {"b", 10}, {"bools", 11}, {"l", 13}, {"longs", 15}}) {
    append(value.integers(key));
  }
  return all;
}

float OpDesc::real(std::string_view name, float fallback) const {
  const std::vector<double> values = numbers(name);
  return values.empty() ? fallback : static_cast<float>(values[0]);
}

int64_t OpDesc::integer(std::string_view name, int64_t fallback) const {
  const Ints values = integers(name);
  return values.empty() ? fallback : values[0];
}

std::string_view OpDesc::text(std::string_view name, std::string_view fallback) const {
  const auto found = attributes.find(name);
  return found == attributes.end() ? fallback : found->second.text({"s", 5});
}

Program read_program(std::string_view bytes) {
  const std::vector<Message> blocks = Message::from_binary(bytes).messages({"blocks", 1});
  require(!blocks.empty(), "holds no Paddle program");
  Program program;
  for (const Message& variable : blocks[0].messages({"vars", 3})) {
    const Message type = variable.message({"type", 2});
    if (type.integer({"type", 1}) != kDenseTensor) continue;
    const std::string_view name = variable.text({"name", 1});
    program.variables[name] = type_in(type.message({"lod_tensor", 3}).message({"tensor", 1}));
    if (variable.flag({"persistable", 3})) program.parameters.push_back(name);
  }
  std::ranges::sort(program.parameters);
  for (const Message& entry : blocks[0].messages({"ops", 4})) {
    OpDesc& op = program.operators.emplace_back(OpDesc{entry.text({"type", 3}),
                                                       slots_in(entry.messages({"inputs", 1})),
                                                       slots_in(entry.messages({"outputs", 2}))});
    for (const Message& attribute : entry.messages({"attrs", 4}))
      op.attributes[attribute.text({"name", 1})] = attribute;
  }
  return program;
}

std::vector<Tensor> read_parameters(std::string_view bytes, const Program& program) {
  const auto take = [&](std::size_t count) {
    require(count <= bytes.size(), "the file ends too soon");
    return std::exchange(bytes, bytes.substr(count)).substr(0, count);
  };
  std::vector<Tensor> tensors;
  for (const std::string_view name : program.parameters) {
    with_context(fmt::format("parameter '{}'", printable(name)), [&] {
      // Two versions, with a count of sequence levels between them. All are 0 for weights.
      require(take(16).find_first_not_of('\0') == std::string_view::npos,
              "this is no Paddle tensor");
      const auto size = tensor_from_bytes({DType::kU32, {}}, take(4)).values<std::uint32_t>()[0];
      const TensorType type = type_in(Message::from_binary(take(size)));
      const Shape& declared = program.variables.at(name).shape;
      require(type.shape == declared || std::ranges::count(declared, -1) > 0,
              "has the shape {}, but the program's has {}. Do the two files belong together?",
              type.shape, declared);
      const Tensor tensor = tensor_from_bytes(type, take(type.byte_size()));
      tensors.push_back(is_float(type.dtype) ? tensor.to(DType::kF32) : tensor);
    });
  }
  require(bytes.empty(), "holds more parameters than the program has");
  return tensors;
}

}  // namespace besra::paddle
