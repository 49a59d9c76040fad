#include "heads/layer_names.hpp"

#include <algorithm>
#include <charconv>

namespace besra::heads {

bool has_convolution_named(const Network& network, std::string_view text) {
  const auto holds = [&](const std::string& name) { return name.find(text) != std::string::npos; };
  return std::ranges::any_of(network.layers, [&](const Layer& layer) {
    return layer.type == "Conv" &&
           (holds(layer.name) || (layer.inputs.size() > 1 && holds(layer.inputs[1])) ||
            std::ranges::any_of(layer.outputs, holds));
  });
}

bool has_ultralytics_names(const Network& network) {
  return has_convolution_named(network, "cv3.0.2");
}

std::optional<int> detect_module_index(const Network& network) {
  constexpr std::string_view kPrefix = "model.";
  for (const auto& [name, weights] : network.weights) {
    const std::size_t start = name.rfind(kPrefix);
    if (start == std::string::npos) continue;
    const char* end = name.data() + name.size();
    int index = 0;
    const char* rest = std::from_chars(name.data() + start + kPrefix.size(), end, index).ptr;
    if (std::string_view(rest, end).starts_with(".m.0.weight")) return index;
  }
  return std::nullopt;
}

}  // namespace besra::heads
