#include "network/builder.hpp"

#include "core/limits.hpp"

namespace besra {

std::string NetworkBuilder::input(TensorInfo info) {
  return network_.inputs.emplace_back(std::move(info)).name;
}

std::string NetworkBuilder::weight(Tensor tensor) {
  return network_.weights.emplace(fresh_name(), std::move(tensor)).first->first;
}

std::string NetworkBuilder::add(std::string type, std::vector<std::string> inputs,
                                Attributes attributes) {
  require(std::ssize(network_.layers) < limits::kNodes, ErrorCode::kLimitExceeded,
          "the network is past the limit of {} layers", limits::kNodes);
  std::string name = fresh_name();
  network_.layers.push_back({.type = std::move(type),
                             .name = scope_ + name.substr(stem_.size()),
                             .inputs = std::move(inputs),
                             .outputs = {name},
                             .attributes = std::move(attributes)});
  return name;
}

void NetworkBuilder::output(const std::string& value, TensorInfo info) {
  network_.layers.push_back(
      {.type = "Identity", .name = info.name, .inputs = {value}, .outputs = {info.name}});
  network_.outputs.push_back(std::move(info));
}

std::string NetworkBuilder::fresh_name() {
  // Not '#', which a calibration table puts before a channel's number.
  return fmt::format("{}@{}", stem_, names_made_[stem_]++);
}

}  // namespace besra
