#include "formats/tensorflow/operation.hpp"

namespace besra::tensorflow {
namespace {

template <class T>
std::vector<T> numbers_of(const Attributes& attributes, std::string_view name) {
  const auto found = attributes.find(name);
  if (found == attributes.end()) return {};
  const Attribute& value = found->second;
  if (const auto* whole = std::get_if<int64_t>(&value)) return {static_cast<T>(*whole)};
  if (const auto* real = std::get_if<float>(&value)) return to_vector<T>(make_scalar(*real));
  if (const auto* list = std::get_if<Ints>(&value)) return to_vector<T>(make_vector(*list));
  const auto* tensor = std::get_if<Tensor>(&value);
  require(tensor != nullptr, "the attribute '{}' is not a number", name);
  return to_vector<T>(*tensor);
}

}  // namespace

const std::string& Operation::operator[](std::size_t input) const {
  require(input < inputs.size() && !inputs[input].empty(), "input {} is missing", input);
  return inputs[input];
}

std::vector<float> Operation::reals(std::string_view name) const {
  return numbers_of<float>(attributes, name);
}

Ints Operation::integers(std::string_view name) const {
  return numbers_of<int64_t>(attributes, name);
}

float Operation::real(std::string_view name, float fallback) const {
  const std::vector<float> values = reals(name);
  return values.empty() ? fallback : values.front();
}

int64_t Operation::integer(std::string_view name, int64_t fallback) const {
  const Ints values = integers(name);
  return values.empty() ? fallback : values.front();
}

bool Operation::flag(std::string_view name, bool fallback) const {
  return has(name) ? integer(name) != 0 : fallback;
}

std::string Operation::text(std::string_view name, const std::string& fallback) const {
  if (!has(name)) return fallback;
  const auto* text = std::get_if<std::string>(&attributes.find(name)->second);
  require(text != nullptr, "the attribute '{}' is not a string", name);
  return *text;
}

Names Translator::translate(const Operation& operation) {
  require(operation.text("data_format", "NHWC") == "NHWC", ErrorCode::kUnsupported,
          "Besra reads only the data_format NHWC");
  if (const auto result = write_elementwise(*this, operation)) {
    for (const std::string& input : operation.inputs) follow(*result, input);
    return {*result};
  }
  const bool takes_blocks = operation.type.find("Conv2") != std::string::npos ||
                            operation.type == "BatchToSpaceND" || operation.type == "Shape";
  for (const std::string& input : operation.inputs) {
    require(takes_blocks || !blocks.contains(input), ErrorCode::kUnsupported,
            "Besra reads SpaceToBatchND only as part of a dilated convolution");
  }
  for (const auto kinds :
       {image_operations(), shape_operations(), reducing_operations(), opencv_operations()}) {
    const auto kind = std::ranges::find(kinds, operation.type, &OperationKind::type);
    if (kind != kinds.end()) return kind->write(*this, operation);
  }
  fail(ErrorCode::kUnsupported, "Besra lacks this operation");
}

void Translator::follow(const std::string& result, const std::string& source) {
  if (const auto block = blocks.find(source); block != blocks.end()) blocks[result] = block->second;
  if (const Shape shape = weight_shape(source); shape.size() == 4)
    weight_shapes_.emplace(result, shape);
}

Tensor Translator::constant(const std::string& value) const {
  Tensor tensor = w.constant(value);
  require(static_cast<bool>(tensor), ErrorCode::kUnsupported,
          "an input that Besra needs as a constant is computed");
  return tensor;
}

Shape Translator::weight_shape(const std::string& value) const {
  const auto found = weight_shapes_.find(value);
  return found != weight_shapes_.end() ? found->second : w.constant(value).shape();
}

}  // namespace besra::tensorflow
