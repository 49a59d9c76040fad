#include "formats/text_files.hpp"

#include "core/text.hpp"
#include "formats/hub/hub.hpp"
#include "formats/json.hpp"
#include "formats/onnx/onnx.hpp"
#include "formats/tokenizer/tokenizer_files.hpp"
#include "formats/transformers/clip.hpp"
#include "formats/transformers/transformers.hpp"
#include "network/order.hpp"
#include "text/text_inputs.hpp"

namespace besra {
namespace {

constexpr ErrorCode kWrongTextModel = ErrorCode::kInvalidArgument;

/// Repositories keep their exports in a folder "onnx", and all else above it.
std::vector<fs::path> with_its_parent(const fs::path& folder) {
  const fs::path whole = fs::absolute(folder).lexically_normal() / "";
  if (whole.parent_path().filename() != "onnx") return {folder};
  return {folder, whole.parent_path().parent_path()};
}

std::shared_ptr<const Tokenizer> tokenizer_in(const fs::path& folder) {
  for (const fs::path& place : with_its_parent(folder)) {
    if (std::optional<Tokenizer> found = read_tokenizer(place))
      return std::make_shared<const Tokenizer>(*std::move(found));
  }
  return nullptr;
}

/// What a Transformers config says of the longest text; 0 if nothing.
int max_tokens_in(const fs::path& folder) {
  for (const fs::path& place : with_its_parent(folder)) {
    const fs::path file = place / kConfigName;
    if (!fs::is_regular_file(file)) continue;
    const Json config = Json::read(file);
    return with_context(file.string(), [&] {
      const std::string type = config["model_type"].text_or("");
      // OWL's configs leave their default out.
      const int usual = type.starts_with("owl") ? 16 : 0;
      const Json stated = type.find("grounding") != type.npos ? config["max_text_len"]
                          : config["text_config"] ? config["text_config"]["max_position_embeddings"]
                                                  : config["max_position_embeddings"];
      return stated ? static_cast<int>(stated.integer(1, INT32_MAX)) : usual;
    });
  }
  return 0;
}

std::string choose_encoder(std::vector<std::string> files) {
  for (const char* usual : {"text_model.onnx", "onnx/text_model.onnx", kSafetensorsName}) {
    if (std::ranges::count(files, usual) > 0) return usual;
  }
  std::erase_if(files, [](const auto& file) { return !lowercase(file).ends_with(".onnx"); });
  require(!files.empty(), kWrongTextModel,
          "holds no text encoder: neither an ONNX file nor CLIP's {}", kSafetensorsName);
  require(files.size() == 1, kWrongTextModel,
          "holds several ONNX files, so add a slash and the text encoder's name: {}",
          fmt::to_string(fmt::join(files, ", ")));
  return files[0];
}

/// The encoder's file if one is needed, and else a folder or a file in it.
fs::path locate_text_model(const std::string& named, bool needs_encoder) {
  if (is_hub_source(named)) {
    return fetch_some_from_hub(named, [&](const auto& files, const std::string& given) {
      std::vector<std::string> wanted = tokenizer_files(files);
      require(!wanted.empty(), kWrongTextModel, "has no tokenizer");
      if (std::ranges::count(files, kConfigName) > 0) wanted.emplace_back(kConfigName);
      if (needs_encoder) wanted.push_back(given.empty() ? choose_encoder(files) : given);
      return wanted;
    });
  }
  return with_context(named, [&] {
    require(fs::exists(named), ErrorCode::kIo, "there is no such file or folder");
    return needs_encoder && fs::is_directory(named)
               ? named / fs::path(choose_encoder(files_within(named)))
               : fs::path(named);
  });
}

/// Only what gives the embeddings. CLIP's hidden states have their width, but are not projected.
Network as_encoder(Network network) {
  const auto has = [](const TensorInfo& output, std::string_view word) {
    return lowercase(output.name).find(word) != std::string::npos;
  };
  std::vector<TensorInfo>& outputs = network.outputs;
  std::erase_if(outputs,
                [&](auto& output) { return has(output, "hidden") || has(output, "pooler"); });
  if (outputs.size() > 1) {
    std::erase_if(outputs, [&](auto& output) {
      return !(has(output, "text") || has(output, "txt")) || has(output, "logit");
    });
  }
  require(outputs.size() == 1, kWrongTextModel,
          "has no one output that holds the projected text embeddings, such as text_embeds");
  network = without_unused(std::move(network));
  std::erase_if(network.inputs, [&](const TensorInfo& input) {
    return std::ranges::none_of(network.layers, [&](const Layer& layer) {
      return std::ranges::count(reads_of(layer), input.name) > 0;
    });
  });
  // A lone input of integers can only be the tokens, whatever its name.
  if (TensorInfo* input = network.inputs.data();
      network.inputs.size() == 1 && !is_float(input->dtype) && !text_input_of(*input)) {
    const std::string name = "besra/input_ids";
    network.layers.insert(
        network.layers.begin(),
        {.type = "Identity", .inputs = {name}, .outputs = {std::exchange(input->name, name)}});
  }
  const auto is_tokens = [](const TensorInfo& input) {
    return text_input_of(input).value_or(TextInput::kEmbeddings) != TextInput::kEmbeddings;
  };
  require(takes_text(network) && std::ranges::all_of(network.inputs, is_tokens), kWrongTextModel,
          "is no text encoder: it does not take token ids alone");
  return network;
}

Network read_encoder(const fs::path& file, const fs::path& folder, const ModelFiles& files) {
  if (file.filename() == kSafetensorsName) return read_clip_text_encoder(folder);
  const Bytes bytes = files.open(file);
  return with_context(file.string(), [&] {
    require(is_onnx(bytes), kWrongTextModel, "is neither an ONNX file nor CLIP's {}",
            kSafetensorsName);
    const auto open = [&](const fs::path& path) { return files.open(path); };
    return as_encoder(read_onnx(bytes, folder, open).network);
  });
}

bool is_open_vocabulary(const Model& model) {
  const auto may_be_image = [](const TensorInfo& input) {
    return input.shape.size() >= 3 && !text_input_of(input);
  };
  return model.text
             ? takes_prompts(model)
             : takes_text(model.network) && std::ranges::any_of(model.network.inputs, may_be_image);
}

}  // namespace

void find_text_model(Model& model, const ModelFiles& files, const std::string& named) {
  if (!is_open_vocabulary(model)) {
    return require(named.empty(), kWrongTextModel,
                   "{}: takes no prompts, so --text-model does not apply", files.model().name);
  }
  TextModel text = model.text ? *model.text : TextModel{};
  const bool needs_encoder = find_text_input(model.network, TextInput::kEmbeddings) != nullptr;
  if (!needs_encoder && !text.tokenizer && !files.folder().empty()) {
    try {
      text.max_tokens = max_tokens_in(files.folder());
      if (named.empty()) text.tokenizer = tokenizer_in(files.folder());
    } catch (const Error& error) {
      text.problem = error.what();
    }
  }
  if (!named.empty()) {
    const fs::path path = locate_text_model(named, needs_encoder);
    const fs::path folder = fs::is_directory(path) ? path : fs::absolute(path).parent_path();
    text.tokenizer = tokenizer_in(folder);
    require(text.tokenizer != nullptr, kWrongTextModel,
            "{}: no tokenizer.json, vocab.txt, or vocab.json with merges.txt lies there", named);
    if (needs_encoder) {
      text.encoder = std::make_shared<const Network>(read_encoder(path, folder, files));
      text.max_tokens = max_tokens_in(folder);
    }
  }
  model.text = std::make_shared<const TextModel>(std::move(text));
}

}  // namespace besra
