#include "text/specialize.hpp"

#include <cmath>

#include "core/text.hpp"
#include "lower/lower.hpp"
#include "text/prompts.hpp"
#include "text/text_inputs.hpp"
#include "text/tokens.hpp"

namespace besra {
namespace {

void normalize(std::span<float> values) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  if (squares == 0) return;
  for (float& value : values) value = static_cast<float>(value / std::sqrt(squares));
}

/// The encoder takes a few prompts at a time, which bounds its memory and the number of its plans.
Tensor embeddings_for(const TensorInfo& input, const TextModel& text, const Prompts& prompts,
                      const RunTensors& run) {
  constexpr int64_t kUsualRows = 4;
  const TensorInfo* ids = find_text_input(*text.encoder, TextInput::kIds);
  const int64_t rows = ids != nullptr && slots_of(*ids) > 0 ? slots_of(*ids) : kUsualRows;
  const int64_t slots = std::ssize(in_slots(prompts, slots_of(input)));
  std::vector<float> all;
  int64_t width = 0;
  for (int64_t first = 0; first < std::ssize(prompts); first += rows) {
    const int64_t count = std::min(rows, std::ssize(prompts) - first);
    const Prompts some(prompts.begin() + first, prompts.begin() + first + count);
    const Tensor result = run(tokens_in_rows(*text.encoder, text, in_slots(some, rows)).inputs)[0];
    width = result.rank() > 0 ? result.shape().back() : 0;
    require(width > 0 && result.size() == rows * width, ErrorCode::kInvalidArgument,
            "the text encoder gives {} for {} prompts, which is not one embedding for each",
            type_of(result), rows);
    require(input.shape.back() < 0 || input.shape.back() == width, ErrorCode::kInvalidArgument,
            "the text encoder is another model's: its embeddings have {} numbers, but the input "
            "'{}' takes {}",
            width, printable(input.name), input.shape.back());
    std::vector<float> values = to_vector<float>(result);
    for (int64_t row = 0; row < count; ++row)
      normalize(std::span(values).subspan(row * width, width));
    all.insert(all.end(), values.begin(), values.begin() + count * width);
  }
  // As in_slots() fills them.
  const std::vector<float> first(all.begin(), all.begin() + width);
  for (int64_t slot = std::ssize(prompts); slot < slots; ++slot)
    all.insert(all.end(), first.begin(), first.end());
  return make_tensor(input.shape.size() == 3 ? Shape{1, slots, width} : Shape{slots, width}, all);
}

Tokens text_inputs_for(const Model& model, const Network& network, const Prompts& prompts,
                       const RunTensors& encoder) {
  const TextModel& text = *model.text;
  if (takes_caption(text)) return tokens_in_caption(network, text, prompts);
  if (!text.encoder) return tokens_in_rows(network, text, prompts);
  require(network.inputs.size() == 1 && text_input_of(network.inputs[0]) == TextInput::kEmbeddings,
          ErrorCode::kUnsupported, "the network takes other text inputs besides its embeddings");
  return {{embeddings_for(network.inputs[0], text, prompts, encoder)}};
}

Tensor as_tensor(const TokenPlaces& places) {
  std::vector<int64_t> all;
  for (const auto& row : places) all.insert(all.end(), row.begin(), row.end());
  return make_tensor({std::ssize(places), std::ssize(places.front())}, all);
}

/// Gives constants their values, and all else zeros.
RunTensors types_of(const Network& network) {
  return [&network](std::span<const Tensor> inputs) {
    std::vector<Shape> shapes;
    for (const Tensor& input : inputs) shapes.push_back(input.shape());
    const Lowered lowered = lower(network, shapes);
    if (!lowered.has_fixed_outputs()) return interpret(network, inputs);
    std::vector<Tensor> outputs;
    for (const ValueId id : lowered.graph.outputs()) {
      const TensorType& type = lowered.graph.type(id);
      const Tensor& constant = lowered.graph.constant(id);
      outputs.push_back(constant ? constant : Tensor(type.dtype, type.shape));
    }
    return outputs;
  };
}

}  // namespace

void check_text_model(const Model& model) {
  const TensorInfo* embeddings = find_text_input(model.network, TextInput::kEmbeddings);
  if (embeddings != nullptr && !model.text->encoder) {
    fail(ErrorCode::kUnsupported,
         "the input '{}' takes embeddings from the text encoder that the model was trained with, "
         "which the file does not name. Give it with --text-model: for YOLO-World it is CLIP "
         "ViT-B/32, and for YOLOE it is MobileCLIP",
         printable(embeddings->name));
  }
  const std::string& problem = model.text->problem;
  require(model.text->tokenizer != nullptr, ErrorCode::kUnsupported,
          "the model takes token ids, but {}. Name a folder or an hf: model that has its tokenizer "
          "with --text-model",
          problem.empty() ? "no tokenizer lies beside it" : "its files cannot be read: " + problem);
}

EncodedPrompts encode_prompts(const Model& model, const TextSplit& split, const Prompts& prompts,
                              const RunTensors& encoder, const RunTensors& text) {
  check_text_model(model);
  check_prompts(model, prompts);
  Tokens tokens = text_inputs_for(model, split.text, prompts, encoder);
  EncodedPrompts encoded{prompts, text(tokens.inputs), std::move(tokens.places)};
  std::vector<Tensor> values(split.detector.inputs.size());
  encoded.signature = std::to_string(prompts.size());
  for (std::size_t i = 0; i < split.links.size(); ++i) {
    const Tensor& link = encoded.links[i];
    encoded.signature += to_string(type_of(link));
    if (split.links[i].is_constant) {
      encoded.signature.append(static_cast<const char*>(link.data()), link.byte_size());
    } else {
      values.push_back(link);
    }
  }
  if (!encoded.token_places.empty())
    encoded.signature += to_string(type_of(values.emplace_back(as_tensor(encoded.token_places))));
  encoded.values = std::make_shared<const std::vector<Tensor>>(std::move(values));
  return encoded;
}

Model specialized(const Model& model, const TextSplit& split, const EncodedPrompts& encoded) {
  Model result = model;
  Network& network = result.network = split.detector;
  std::erase(result.input_roles, InputRole::kText);
  // Some networks share their prompts out among the images of a batch.
  for (std::size_t i = 0; i < network.inputs.size(); ++i) {
    Shape& shape = network.inputs[i].shape;
    const bool is_image = result.input_roles[i] <= InputRole::kImageChannelsLast;
    if (shape.size() >= (is_image ? 4 : 2)) shape[0] = 1;
  }
  const auto feed = [&](const std::string& name, DType dtype) {
    network.inputs.push_back({name, dtype, (*encoded.values)[network.inputs.size()].shape()});
    result.input_roles.push_back(InputRole::kText);
  };
  for (std::size_t i = 0; i < split.links.size(); ++i) {
    const TextSplit::Link& link = split.links[i];
    const Tensor& value = encoded.links[i];
    const DType dtype = is_float(value.dtype()) ? link.real_type : value.dtype();
    if (link.is_constant) {
      network.weights[link.name] = value.to(dtype);
    } else {
      feed(link.name, dtype);
    }
  }
  if (!encoded.token_places.empty()) feed(kTokenPlaces, DType::kI64);

  result.text = std::make_shared<const TextModel>(TextModel{
      .prompts = encoded.prompts, .values = encoded.values, .token_places = encoded.token_places});
  result.labels = encoded.prompts;
  result.head.classes = static_cast<int>(encoded.prompts.size());
  result.head.stated.prompt.clear();
  result.metadata.erase("names");  // They were those of the export's example.
  result.readings.clear();
  return result;
}

Model with_fixed_text(Model model) {
  TextModel text = *model.text;
  Network& network = model.network;
  const TextValues values = std::exchange(text.values, {});
  for (; model.input_roles.back() == InputRole::kText; model.input_roles.pop_back()) {
    const TensorInfo& input = network.inputs.back();
    if (input.name != kTokenPlaces)
      network.weights[input.name] = (*values)[network.inputs.size() - 1].to(input.dtype);
    network.inputs.pop_back();
  }
  model.text = std::make_shared<const TextModel>(std::move(text));
  return model;
}

Model outline_of(const Model& model, const Prompts& prompts) {
  if (!takes_prompts(model)) return model;
  check_text_model(model);
  const TextSplit split = split_text(model);
  const auto& encoder = model.text->encoder;
  // One lowering serves all the prompts, whose embeddings have one shape.
  std::vector<Tensor> embeddings;
  const auto encode = [&](std::span<const Tensor> inputs) {
    if (embeddings.empty()) embeddings = types_of(*encoder)(inputs);
    return embeddings;
  };
  return specialized(
      model, split,
      encode_prompts(model, split, prompts.empty() ? example_prompts(model) : prompts, encode,
                     types_of(split.text)));
}

Prompts example_prompts(const Model& model) {
  if (!model.head.stated.prompt.empty()) return model.head.stated.prompt;
  check_text_model(model);
  Prompts words{"person", "car", "dog", "chair", "bottle", "bird", "sign", "tree"};
  const Network& network = model.network;
  const TextModel& text = *model.text;
  if (!takes_caption(text)) {
    const TensorInfo* input =
        find_text_input(network, text.encoder ? TextInput::kEmbeddings : TextInput::kIds);
    if (input != nullptr && slots_of(*input) > 0)
      words.resize(std::min(std::ssize(words), slots_of(*input)));
    return words;
  }
  for (; !words.empty(); words.pop_back()) {
    try {
      tokens_in_caption(network, text, words);
      return words;
    } catch (const Error&) {
      continue;  // They are too long together. Any other fault shows again with the next.
    }
  }
  return {"a"};
}

}  // namespace besra
