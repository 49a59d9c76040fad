#include "text/phrase_loop.hpp"

#include "network/order.hpp"
#include "text/text_inputs.hpp"

namespace besra {
namespace {

/// The rows of nonzero(ids == a special token), which the loop takes one by one.
NameSet rounds_of_loop(const Network& network, const std::string& ids) {
  const auto through = [&](const NameSet& names, std::string_view type) {
    NameSet results;
    for (const Layer& layer : network.layers) {
      if (layer.type == type && !layer.inputs.empty() && names.contains(layer.inputs[0]))
        results.insert(layer.outputs.begin(), layer.outputs.end());
    }
    return results;
  };
  NameSet tests{ids};
  for (const Layer& layer : network.layers) {
    const auto is_test = [&](const std::string& name) { return tests.contains(name); };
    if (std::ranges::count(std::array{"Equal", "Or", "Cast", "Identity"}, layer.type) > 0 &&
        std::ranges::any_of(layer.inputs, is_test)) {
      tests.insert(layer.outputs.begin(), layer.outputs.end());
    }
  }
  return through(through(through(tests, "NonZero"), "Transpose"), "Gather");
}

/// The loop writes into two tensors, each by a chain of scatters. These are the chains' last
/// layers.
std::vector<Layer*> last_writes(Network& network, NameSet of_loop) {
  std::vector<Layer*> ends;
  std::map<std::string_view, const Layer*> written_by;
  for (Layer& layer : network.layers) {
    const auto is_of_loop = [&](const std::string& name) { return of_loop.contains(name); };
    if (layer.outputs.empty() || std::ranges::none_of(layer.inputs, is_of_loop)) continue;
    // What follows the text encoder's products is no part of the loop.
    if (layer.type.find("MatMul") != std::string::npos) continue;
    of_loop.insert(layer.outputs.begin(), layer.outputs.end());
    const Layer* earlier = written_by[layer.inputs[0]];
    if (layer.type == "Cast" || layer.type == "Identity") written_by[layer.outputs[0]] = earlier;
    if (layer.type != "ScatterND") continue;
    std::erase(ends, earlier);
    written_by[layer.outputs[0]] = ends.emplace_back(&layer);
  }
  return ends;
}

bool is_cast_to_ids(const Network& network, const Layer& write) {
  constexpr int64_t kOnnxInt64 = 7;
  const NameSet copies = reached_from({write.outputs[0]}, network, {"Cast", "Identity"});
  return std::ranges::any_of(network.layers, [&](const Layer& layer) {
    const auto to = layer.attributes.find("to");
    if (layer.type != "Cast" || to == layer.attributes.end()) return false;
    const auto* type = std::get_if<int64_t>(&to->second);
    return type != nullptr && *type == kOnnxInt64 && !layer.inputs.empty() &&
           copies.contains(layer.inputs[0]);
  });
}

}  // namespace

Network without_phrase_loop(Network network) {
  const TensorInfo* ids = find_text_input(network, TextInput::kIds);
  if (ids == nullptr) return network;
  const NameSet rounds = rounds_of_loop(network, ids->name);
  if (rounds.empty()) return network;
  std::vector<Layer*> writes = last_writes(network, rounds);
  if (writes.size() == 2 && is_cast_to_ids(network, *writes[0])) std::ranges::reverse(writes);
  require(
      writes.size() == 2 && !is_cast_to_ids(network, *writes[0]) &&
          is_cast_to_ids(network, *writes[1]),
      ErrorCode::kUnsupported,
      "the export has the loop over its example's phrases unrolled, in a form that Besra cannot "
      "undo, so it would mask other prompts wrongly");
  const auto feed = [&](Layer& write, TensorInfo input) {
    write = {.type = "Identity", .inputs = {input.name}, .outputs = {write.outputs[0]}};
    network.inputs.push_back(std::move(input));
  };
  feed(*writes[0], {"besra/text_token_mask", DType::kBool, {1, -1, -1}});
  feed(*writes[1], {"besra/position_ids", DType::kF32, {1, -1}});
  return without_unused(std::move(network));
}

}  // namespace besra
