#include "backends/delegate/stand_ins.hpp"

#include "backends/delegate/outside_operator.hpp"
#include "heads/heads.hpp"
#include "heads/inputs.hpp"
#include "lower/lower.hpp"
#include "network/order.hpp"

namespace besra {
namespace {

using Subgraph = std::shared_ptr<const Network>;

/// One layer, which the other runtime runs as a network of its own.
class StandIn : public OutsideOperator<StandIn> {
 public:
  StandIn(const Network& network, const Layer& layer, OpenNetwork open)
      : OutsideOperator(layer.type),
        alone_{.opset = network.opset, .other_opsets = network.other_opsets, .layers = {layer}},
        open_(std::move(open)) {
    for (const std::string& name : layer.inputs) {
      const auto weight = network.weights.find(name);
      if (weight == network.weights.end()) continue;
      const Tensor& values = weight->second;
      alone_.weights[name] = is_float(values.dtype()) ? values.to(DType::kF32) : values;
    }
    for (const std::string& name : layer.outputs) alone_.outputs.push_back(untyped(name));
  }

  /// No runtime tells the shapes of every operator without running it.
  std::vector<TensorType> infer(std::span<const TensorType> inputs) const override {
    std::vector<Tensor> zeros;
    for (const TensorType& type : inputs) zeros.emplace_back(type.dtype, type.shape);
    std::vector<TensorType> types;
    for (const Tensor& result : compute(zeros)) types.push_back(type_of(result));
    return types;
  }

  std::vector<Tensor> compute(std::span<const Tensor> inputs) const {
    Network network = alone_;
    std::vector<Tensor> given;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const std::string& name = network.layers[0].inputs[i];
      if (network.weights.contains(name) ||
          std::ranges::count(network.inputs, name, &TensorInfo::name) > 0) {
        continue;
      }
      network.inputs.push_back({name, inputs[i].dtype(), inputs[i].shape()});
      given.push_back(inputs[i]);
    }
    std::vector<Tensor> results = open_(network)(given);
    for (Tensor& result : results) {
      if (is_float(result.dtype())) result = result.to(DType::kF32);
    }
    return results;
  }

 private:
  Network alone_;
  OpenNetwork open_;
};

void stand_in_for_unknown(Network& network, const OpenNetwork& open) {
  for (Layer& layer : network.layers) {
    for (auto& [name, attribute] : layer.attributes) {
      if (!std::holds_alternative<Subgraph>(attribute)) continue;
      Network body = *std::get<Subgraph>(attribute);
      stand_in_for_unknown(body, open);
      attribute = std::make_shared<const Network>(std::move(body));
    }
    if (dynamic_cast<const StandIn*>(layer.custom.get()) != nullptr) continue;
    require(!layer.custom, ErrorCode::kUnsupported,
            "{}: a plug-in's operator runs only on Besra's own back ends", describe(layer));
    if (!is_known(layer)) layer.custom = std::make_shared<StandIn>(network, layer, open);
  }
}

/// Shapes at which the model is likely to run. Nothing for one that takes no image.
std::optional<std::vector<Shape>> likely_shapes(Model model, const Options& options) {
  try {
    if (model.input_roles.empty()) model.input_roles = heads::find_input_roles(model.network);
  } catch (const Error&) {
    return declared_shapes(model.network, options.preprocess.size);
  }
  Size size = heads::image_input(model).size;
  if (size.width == 0 || size.height == 0) size = options.preprocess.size.value_or(Size{640, 640});
  return input_shapes(model, size);
}

}  // namespace

std::string find_obstacle(const Model& model, const Options& options) {
  try {
    check_operators(model.network);
    const auto shapes = likely_shapes(model, options);
    const std::optional<Network> interpreted =
        shapes ? lower(model.network, *shapes).interpreted : std::nullopt;
    if (!interpreted) return {};
    const auto heavy = std::ranges::find_if(interpreted->layers, [](const Layer& layer) {
      return layer.type.starts_with("Conv") || layer.type == "Gemm";
    });
    if (heavy == interpreted->layers.end()) return {};
    return fmt::format("{}: its shape depends on data", describe(*heavy));
  } catch (const Error& error) {
    // Any other fault is the file's or the caller's, and shows when the model is compiled.
    return error.code() == ErrorCode::kUnsupported ? error.what() : "";
  }
}

void add_stand_ins(Model& model, const Options& options, const OpenNetwork& open) {
  Network& network = model.network;
  stand_in_for_unknown(network, open);
  // A known operator may still have an attribute or a type that Besra lacks.
  for (const auto shapes = likely_shapes(model, options); shapes;) {
    try {
      lower(network, *shapes);
      return;
    } catch (const UnsupportedLayer& error) {
      Layer& layer = network.layers[error.index];
      if (layer.custom) return;
      layer.custom = std::make_shared<StandIn>(network, layer, open);
    } catch (const Error&) {
      return;  // It shows again if a head is asked for. A Session needs no lowering.
    }
  }
}

}  // namespace besra
