#include "formats/paddle/program.hpp"

#include "core/limits.hpp"
#include "core/text.hpp"
#include "formats/protobuf/binary.hpp"
#include "program.pb.h"

namespace besra::paddle {
namespace {

constexpr int64_t kDenseTensor = 7;

TensorType type_in(const schema::TensorDesc& description) {
  using enum DType;
  static const std::map<int64_t, DType> kTypes{{0, kBool}, {1, kI16},  {2, kI32}, {3, kI64},
                                               {4, kF16},  {5, kF32},  {6, kF64}, {20, kU8},
                                               {21, kI8},  {22, kBf16}};
  const int64_t code = description.data_type();
  require(kTypes.contains(code), ErrorCode::kUnsupported, "Besra lacks Paddle's type {}", code);
  TensorType type{kTypes.at(code), protobuf::vector_of(description.dims())};
  require(type.rank() <= limits::kTensorRank, ErrorCode::kLimitExceeded,
          "a tensor is past the limit of {} axes", limits::kTensorRank);
  return type;
}

Slots slots_in(const google::protobuf::RepeatedPtrField<schema::OpDesc::Slot>& entries) {
  Slots slots;
  for (const auto& entry : entries) {
    const auto& names = entry.arguments();
    if (!names.empty()) slots[entry.parameter()].assign(names.begin(), names.end());
  }
  return slots;
}

}  // namespace

std::vector<double> OpDesc::numbers(std::string_view name) const {
  const auto found = attributes.find(name);
  if (found == attributes.end()) return {};
  const schema::Attr& value = *found->second;
  require(!value.has_var_name() && !value.has_vars_name() && !value.has_scalar(),
          ErrorCode::kUnsupported, "Besra needs the attribute '{}' as plain numbers", name);
  std::vector<double> all;
  const auto append = [&](const auto&... lists) {
    (all.insert(all.end(), lists.begin(), lists.end()), ...);
  };
  append(value.float64s(), value.float64(), value.f(), value.floats(), value.i(), value.ints(),
         value.b(), value.bools(), value.l(), value.longs());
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
  return found == attributes.end() ? fallback : std::string_view(found->second->s());
}

Program read_program(std::string_view bytes) {
  const auto source = std::make_shared<schema::ProgramDesc>();
  const auto blocks = protobuf::parse(std::as_bytes(std::span(bytes)), *source,
                                      {schema::ProgramDesc::kBlocksFieldNumber});
  require(!blocks.empty(), "holds no Paddle program");
  // The other blocks are the bodies of loops and branches, which Besra lacks.
  schema::BlockDesc& block = *source->add_blocks();
  protobuf::parse(blocks.begin()->second.front(), block);
  Program program{.source = source};
  for (const schema::VarDesc& variable : block.vars()) {
    if (variable.type().type() != kDenseTensor) continue;
    program.variables[variable.name()] = type_in(variable.type().lod_tensor().tensor());
    if (variable.persistable()) program.parameters.emplace_back(variable.name());
  }
  std::ranges::sort(program.parameters);
  for (const schema::OpDesc& entry : block.ops()) {
    OpDesc& op = program.operators.emplace_back(
        OpDesc{entry.type(), slots_in(entry.inputs()), slots_in(entry.outputs())});
    for (const schema::Attr& attribute : entry.attrs())
      op.attributes[attribute.name()] = &attribute;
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
      schema::TensorDesc description;
      protobuf::parse(std::as_bytes(std::span(take(size))), description);
      const TensorType type = type_in(description);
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
