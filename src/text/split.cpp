#include "text/split.hpp"

#include <set>
#include <unordered_map>

#include "network/element_types.hpp"
#include "network/order.hpp"
#include "text/phrase_loop.hpp"

namespace besra {
namespace {

/// What a value depends on, as bits.
using Sources = unsigned;
constexpr Sources kTextContent = 1, kTextShape = 2, kImageContent = 4, kImageShape = 8;

bool is_of_text_alone(Sources sources) {
  return sources != 0 && (sources & (kImageContent | kImageShape)) == 0;
}

Sources shape_of(Sources sources) {
  return ((sources & (kTextContent | kTextShape)) != 0 ? kTextShape : 0) |
         ((sources & (kImageContent | kImageShape)) != 0 ? kImageShape : 0);
}

bool may_have_weights(const Layer& layer) {
  return layer.type.find("MatMul") != std::string::npos || layer.type.ends_with("Gemm");
}

/// The values that are f16 wherever they hold reals. An operator keeps its operands' type unless it
/// names another.
std::set<std::string_view> find_halves(const Network& network) {
  std::set<std::string_view> halves;
  for (const TensorInfo& input : network.inputs) {
    if (input.dtype == DType::kF16) halves.insert(input.name);
  }
  for (const auto& [name, weight] : network.weights) {
    if (weight.dtype() == DType::kF16) halves.insert(name);
  }
  for (const Layer& layer : network.layers) {
    bool is_half = std::ranges::any_of(
        layer.inputs, [&](const std::string& name) { return halves.contains(name); });
    for (const auto& [name, attribute] : layer.attributes) {
      const auto* code = std::get_if<int64_t>(&attribute);
      const auto* tensor = std::get_if<Tensor>(&attribute);
      if (name == "to" && code != nullptr) is_half = *code == onnx_code_of(DType::kF16);
      if (name == "value" && tensor != nullptr) is_half = tensor->dtype() == DType::kF16;
    }
    const bool gives_no_reals =
        std::ranges::count(std::array{"Shape", "Size", "Equal", "Less", "Greater", "LessOrEqual",
                                      "GreaterOrEqual", "ArgMax", "ArgMin", "NonZero"},
                           layer.type) > 0;
    if (is_half && !gives_no_reals) halves.insert(layer.outputs.begin(), layer.outputs.end());
  }
  return halves;
}

}  // namespace

TextSplit split_text(const Model& model) {
  const Network whole = without_phrase_loop(model.network);
  const Network empty{.opset = whole.opset, .other_opsets = whole.other_opsets};
  TextSplit split{empty, empty};
  std::unordered_map<std::string_view, Sources> sources;
  for (std::size_t i = 0; i < whole.inputs.size(); ++i) {
    const bool is_text = i >= model.input_roles.size() || model.input_roles[i] == InputRole::kText;
    sources[whole.inputs[i].name] = is_text ? kTextContent : kImageContent;
    (is_text ? split.text : split.detector).inputs.push_back(whole.inputs[i]);
  }
  for (const Layer& layer : whole.layers) {
    Sources own = 0;
    for (const std::string_view name : reads_of(layer)) own |= sources[name];
    if (layer.type == "Shape" || layer.type == "Size") own = shape_of(own);
    for (const std::string& name : layer.outputs) sources[name] = own;
    if ((own & (kTextContent | kImageContent)) == kTextContent && may_have_weights(layer))
      split.transforms_text = true;
    // Constants go into both, and each part then drops those that it does not need.
    if (own == 0 || is_of_text_alone(own)) split.text.layers.push_back(layer);
    if (!is_of_text_alone(own)) split.detector.layers.push_back(layer);
  }
  for (const TensorInfo& output : whole.outputs) {
    if (!is_of_text_alone(sources[output.name])) split.detector.outputs.push_back(output);
  }
  split.text.weights = split.detector.weights = whole.weights;
  split.detector = without_unused(std::move(split.detector));

  const std::set<std::string_view> halves = find_halves(whole);
  std::set<std::string_view> seen;
  for (const Layer& layer : split.detector.layers) {
    for (const std::string_view name : reads_of(layer)) {
      if (!is_of_text_alone(sources[name]) || !seen.insert(name).second) continue;
      const std::string output = fmt::format("besra/text/{}", split.links.size());
      split.links.push_back({std::string(name), sources[name] == kTextShape,
                             halves.contains(name) ? DType::kF16 : DType::kF32});
      split.text.layers.push_back(
          {.type = "Identity", .inputs = {std::string(name)}, .outputs = {output}});
      split.text.outputs.push_back({output});
    }
  }
  require(!split.links.empty(), ErrorCode::kUnsupported,
          "no output depends on both the text and the image");
  split.text = without_unused(std::move(split.text));
  return split;
}

Network rejoined(const Model& model, Network detector) {
  const Network& whole = model.network;
  for (const TextSplit::Link& link : split_text(model).links) detector.weights.erase(link.name);
  std::set<std::string> defined;
  for (const Layer& layer : detector.layers)
    defined.insert(layer.outputs.begin(), layer.outputs.end());
  const auto is_defined = [&](const std::string& name) {
    return !name.empty() && (defined.contains(name) || detector.weights.contains(name));
  };
  for (const Layer& layer : whole.layers) {
    if (std::ranges::none_of(layer.outputs, is_defined)) detector.layers.push_back(layer);
  }
  for (const auto& [name, weight] : whole.weights) {
    if (!is_defined(name)) detector.weights.emplace(name, weight);
  }
  detector.inputs = whole.inputs;
  detector.outputs = whole.outputs;
  sort_layers(detector);
  return without_unused(std::move(detector));
}

}  // namespace besra
