#include "c_api/handles.hpp"

using namespace besra;
using namespace besra::c_api;

struct besra_builder {
  ModelBuilder value;
};

namespace {

std::vector<std::string> strings_of(const char* const* first, size_t count, std::string_view name) {
  std::vector<std::string> strings;
  for (const char* text : array_of(first, count, name)) strings.emplace_back(not_null(text, name));
  return strings;
}

template <class T>
ModelBuilder::Attribute numbers_of(const T* first, const besra_attribute& given) {
  if (given.is_list == 0) return *first;
  return std::vector<T>(first, first + given.count);
}

ModelBuilder::Attribute value_of(const besra_attribute& given) {
  const int pointers = (given.ints != nullptr) + (given.floats != nullptr) +
                       (given.strings != nullptr) + (given.tensor != nullptr);
  require(pointers == 1, ErrorCode::kInvalidArgument,
          "attribute '{}' needs exactly one of ints, floats, strings and tensor", given.name);
  require(given.is_list != 0 || given.count <= 1, ErrorCode::kInvalidArgument,
          "attribute '{}' has {} values, so it needs is_list", given.name, given.count);
  if (given.ints != nullptr) return numbers_of(given.ints, given);
  if (given.floats != nullptr) return numbers_of(given.floats, given);
  if (given.tensor != nullptr) return given.tensor->value;
  if (given.is_list == 0) return strings_of(given.strings, 1, "strings").front();
  return strings_of(given.strings, given.count, "strings");
}

}  // namespace

besra_status besra_builder_create(int32_t opset, besra_builder** builder) {
  return create(builder, [&] { return new besra_builder{ModelBuilder(opset)}; });
}

besra_status besra_builder_add_input(besra_builder* builder, const besra_tensor_info* input) {
  return guarded([&] { BESRA_GIVEN(builder)->value.add_input(tensor_info_of(input)); });
}

besra_status besra_builder_add_weight(besra_builder* builder, const char* name,
                                      const besra_tensor* value) {
  return guarded([&] {
    BESRA_GIVEN(builder)->value.add_weight(BESRA_GIVEN(name), BESRA_GIVEN(value)->value);
  });
}

besra_status besra_builder_add_node(besra_builder* builder, const char* type,
                                    const char* const* inputs, size_t input_count,
                                    const char* const* outputs, size_t output_count,
                                    const besra_attribute* attributes, size_t attribute_count) {
  return guarded([&] {
    std::map<std::string, ModelBuilder::Attribute> values;
    for (const besra_attribute& attribute :
         read_structs(attributes, attribute_count, "attributes")) {
      const char* name = BESRA_GIVEN(attribute.name);
      values.insert_or_assign(name, value_of(attribute));
    }
    BESRA_GIVEN(builder)->value.add_node(BESRA_GIVEN(type),
                                         strings_of(inputs, input_count, "inputs"),
                                         strings_of(outputs, output_count, "outputs"), values);
  });
}

besra_status besra_builder_add_output(besra_builder* builder, const besra_tensor_info* output) {
  return guarded([&] { BESRA_GIVEN(builder)->value.add_output(tensor_info_of(output)); });
}

besra_status besra_builder_build(const besra_builder* builder, besra_model** model) {
  return create(model, [&] { return new besra_model{BESRA_GIVEN(builder)->value.build()}; });
}

void besra_builder_destroy(besra_builder* builder) { delete builder; }
