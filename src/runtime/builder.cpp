#include "besra/builder.hpp"

#include "formats/onnx/onnx.hpp"

namespace besra {

struct ModelBuilder::Impl : Network {};

ModelBuilder::ModelBuilder(int opset) : impl_(std::make_unique<Impl>()) { impl_->opset = opset; }
ModelBuilder::ModelBuilder(ModelBuilder&&) noexcept = default;
ModelBuilder& ModelBuilder::operator=(ModelBuilder&&) noexcept = default;
ModelBuilder::~ModelBuilder() = default;

void ModelBuilder::add_input(const TensorInfo& input) { impl_->inputs.push_back(input); }
void ModelBuilder::add_output(const TensorInfo& output) { impl_->outputs.push_back(output); }

void ModelBuilder::add_weight(const std::string& name, const Tensor& value) {
  require(static_cast<bool>(value), ErrorCode::kInvalidArgument, "the weight '{}' is no tensor",
          name);
  require(impl_->weights.emplace(name, value).second, ErrorCode::kInvalidArgument,
          "there is a weight '{}' already", name);
}

void ModelBuilder::add_node(const std::string& type, const std::vector<std::string>& inputs,
                            const std::vector<std::string>& outputs,
                            const std::map<std::string, Attribute>& attributes) {
  Layer layer{.type = type, .inputs = inputs, .outputs = outputs};
  if (const std::size_t colons = type.rfind("::"); colons != std::string::npos) {
    layer.domain = type.substr(0, colons);
    layer.type = type.substr(colons + 2);
  }
  for (const auto& [name, attribute] : attributes) {
    layer.attributes[name] =
        std::visit([](const auto& value) { return besra::Attribute(value); }, attribute);
  }
  impl_->layers.push_back(std::move(layer));
}

// By way of a file's bytes, so that a built model is checked as any other is.
ModelSource ModelBuilder::build() const {
  return ModelSource::from_memory(bytes_of(write_onnx(*impl_)));
}

}  // namespace besra
