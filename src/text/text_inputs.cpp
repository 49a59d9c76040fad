#include "text/text_inputs.hpp"

#include <set>

#include "core/text.hpp"

namespace besra {
namespace {

using NameSet = std::set<std::string, std::less<>>;

/// `names`, and the values that layers of these types make of them.
NameSet with_copies(const Network& network, NameSet names,
                    std::initializer_list<std::string_view> types) {
  for (const Layer& layer : network.layers) {
    if (!layer.inputs.empty() && names.contains(layer.inputs[0]) &&
        std::ranges::count(types, layer.type) > 0) {
      names.insert(layer.outputs.begin(), layer.outputs.end());
    }
  }
  return names;
}

/// The weights, and the values of Constant layers.
std::map<std::string_view, Tensor> constants_of(const Network& network) {
  std::map<std::string_view, Tensor> constants(network.weights.begin(), network.weights.end());
  for (const Layer& layer : network.layers) {
    const auto value = layer.attributes.find("value");
    if (layer.type != "Constant" || layer.outputs.empty() || value == layer.attributes.end())
      continue;
    if (const auto* tensor = std::get_if<Tensor>(&value->second))
      constants[layer.outputs[0]] = *tensor;
  }
  return constants;
}

bool is_lookup(const Layer& layer) { return layer.type == "Gather" && layer.inputs.size() == 2; }

}  // namespace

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
  return is_named && (input.shape.back() < 0 || input.shape.back() > 4)
             ? std::optional(TextInput::kEmbeddings)
             : std::nullopt;
}

const TensorInfo* find_text_input(const Network& network, TextInput kind) {
  const auto found = std::ranges::find(network.inputs, kind, text_input_of);
  return found == network.inputs.end() ? nullptr : &*found;
}

bool takes_text(const Network& network) {
  return find_text_input(network, TextInput::kIds) != nullptr ||
         find_text_input(network, TextInput::kEmbeddings) != nullptr;
}

int64_t vocabulary_of(const Network& network) {
  const TensorInfo* input = find_text_input(network, TextInput::kIds);
  if (input == nullptr) return 0;
  const NameSet ids = with_copies(network, {input->name}, {"Identity", "Cast", "Reshape", "Slice"});
  for (const Layer& layer : network.layers) {
    if (!is_lookup(layer) || !ids.contains(layer.inputs[1])) continue;
    const auto table = network.weights.find(layer.inputs[0]);
    if (table != network.weights.end() && table->second.rank() == 2)
      return table->second.shape()[0];
  }
  return 0;
}

int64_t traced_phrases(const Network& network) {
  const TensorInfo* input = find_text_input(network, TextInput::kIds);
  if (input == nullptr) return 0;
  // The loop takes the rows of nonzero() one by one: the start, each phrase's end, and the end.
  NameSet lists;
  NameSet tests{input->name};
  for (const Layer& layer : network.layers) {
    const auto is_test = [&](const std::string& name) { return tests.contains(name); };
    if (layer.outputs.empty() || std::ranges::none_of(layer.inputs, is_test)) continue;
    if (layer.type == "NonZero") lists.insert(layer.outputs[0]);
    if (std::ranges::count(std::array{"Equal", "Or", "Cast", "Identity"}, layer.type) > 0)
      tests.insert(layer.outputs[0]);
  }
  if (lists.empty()) return 0;
  NameSet rows;
  for (const Layer& layer : network.layers) {
    if (layer.type == "Transpose" && !layer.inputs.empty() && lists.contains(layer.inputs[0]))
      rows.insert(layer.outputs.begin(), layer.outputs.end());
  }
  const auto constants = constants_of(network);
  int64_t phrases = 0;
  for (const Layer& layer : network.layers) {
    if (!is_lookup(layer) || !rows.contains(layer.inputs[0])) continue;
    const auto index = constants.find(layer.inputs[1]);
    if (index == constants.end() || index->second.size() != 1) continue;
    phrases = std::max(phrases, std::max<int64_t>(to_vector<int64_t>(index->second)[0], 1) - 1);
  }
  return phrases;
}

}  // namespace besra
