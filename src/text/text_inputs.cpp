#include "text/text_inputs.hpp"

#include "core/text.hpp"

namespace besra {
std::optional<TextInput> text_input_of(const TensorInfo& input) {
  const std::size_t rank = input.shape.size();
  if (rank != 2 && rank != 3) return std::nullopt;
  const std::string name = lowercase(input.name);
  const auto has = [&](std::initializer_list<std::string_view> words) {
    return std::ranges::any_of(words, [&](auto word) { return name.find(word) != name.npos; });
  };
  if (has({"mask"})) {
    if (!has({"attention", "text", "token"})) return std::nullopt;
    return rank == 3 ? TextInput::kPhraseMask : TextInput::kMask;
  }
  if (has({"token_type"})) return TextInput::kTypes;
  if (has({"position_ids"})) return TextInput::kPositions;
  if (!is_float(input.dtype))
    return has({"input_ids", "text", "token"}) ? std::optional(TextInput::kIds) : std::nullopt;
  const bool is_named = has({"txt", "text", "prompt", "class_emb", "query_emb"}) || name == "tpe";
  const int64_t width = input.shape.back();
  const bool is_image = (rank == 3 && input.shape[0] == 3) || (width >= 0 && width <= 4);
  return is_named && !is_image ? std::optional(TextInput::kEmbeddings) : std::nullopt;
}

const TensorInfo* find_text_input(const Network& network, TextInput kind) {
  const auto found = std::ranges::find(network.inputs, kind, text_input_of);
  return found == network.inputs.end() ? nullptr : &*found;
}

bool takes_text(const Network& network) {
  return find_text_input(network, TextInput::kIds) != nullptr ||
         find_text_input(network, TextInput::kEmbeddings) != nullptr;
}

NameSet reached_from(NameSet names, const Network& network,
                     std::initializer_list<std::string_view> types) {
  for (const Layer& layer : network.layers) {
    if (!layer.inputs.empty() && names.contains(layer.inputs[0]) &&
        std::ranges::count(types, layer.type) > 0) {
      names.insert(layer.outputs.begin(), layer.outputs.end());
    }
  }
  return names;
}

int64_t vocabulary_of(const Network& network) {
  const TensorInfo* input = find_text_input(network, TextInput::kIds);
  if (input == nullptr) return 0;
  const NameSet ids =
      reached_from({input->name}, network, {"Identity", "Cast", "Reshape", "Slice"});
  for (const Layer& layer : network.layers) {
    if (layer.type != "Gather" || layer.inputs.size() != 2 || !ids.contains(layer.inputs[1]))
      continue;
    const auto table = network.weights.find(layer.inputs[0]);
    if (table != network.weights.end() && table->second.rank() == 2)
      return table->second.shape()[0];
  }
  return 0;
}

}  // namespace besra
