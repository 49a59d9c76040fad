#pragma once

#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "core/custom_operator.hpp"
#include "core/tensor.hpp"

namespace besra {

struct Network;

using Attribute =
    std::variant<int64_t, float, std::string, Tensor, std::vector<int64_t>, std::vector<float>,
                 std::vector<std::string>, std::shared_ptr<const Network>>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// One operator, with ONNX's name and meaning. Values are known by name.
struct Layer {
  std::string type;
  std::string domain;  ///< Empty for ONNX's own operators.
  std::string name;
  std::vector<std::string> inputs;  ///< An empty name is an optional input left out.
  std::vector<std::string> outputs;
  Attributes attributes;
  std::shared_ptr<const CustomOperator> custom;  ///< Set where a plug-in implements the layer.
};

/// The opset that Besra's own importers write.
constexpr int kOwnOpset = 17;

/// A trained network in portable form: unfused, and not yet tied to input shapes. Its vocabulary is
/// ONNX's, whatever it was imported from, because that meaning is fixed by a public specification.
struct Network {
  int opset = kOwnOpset;
  std::map<std::string, int, std::less<>> other_opsets;  ///< By domain.
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;  ///< A shape is empty where the file does not state it.
  std::map<std::string, Tensor, std::less<>> weights;
  std::vector<Layer> layers;  ///< Producers before consumers.
};

}  // namespace besra
