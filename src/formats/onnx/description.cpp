#include "formats/onnx/description.hpp"

#include <sodium.h>

#include "besra/version.hpp"
#include "detect/exported_values.hpp"
#include "formats/engine/local_paths.hpp"

namespace besra {
namespace {

using exported::kDescription;

constexpr int kBase64 = sodium_base64_VARIANT_ORIGINAL;

std::string to_base64(std::span<const std::byte> bytes) {
  std::string text(sodium_base64_encoded_len(bytes.size(), kBase64), '\0');
  sodium_bin2base64(text.data(), text.size(), reinterpret_cast<const unsigned char*>(bytes.data()),
                    bytes.size(), kBase64);
  text.pop_back();
  return text;
}

Bytes from_base64(std::string_view text) {
  require(!text.empty(), "is empty");
  const auto bytes = std::make_shared<std::vector<std::byte>>(text.size());
  std::size_t size = 0;
  require(sodium_base642bin(reinterpret_cast<unsigned char*>(bytes->data()), bytes->size(),
                            text.data(), text.size(), nullptr, &size, nullptr, kBase64) == 0,
          "is not base64");
  return {std::span(*bytes).first(size), bytes};
}

bool agree(const std::vector<TensorInfo>& these, const std::vector<TensorInfo>& those) {
  return std::ranges::equal(these, those, [](const TensorInfo& a, const TensorInfo& b) {
    return a.name == b.name && a.shape.size() == b.shape.size();
  });
}

bool fits(const Model& described, const Model& model) {
  return agree(described.network.inputs, model.network.inputs) &&
         agree(described.network.outputs, model.network.outputs);
}

std::optional<Engine> description_of(const Model& model) {
  const auto entry = model.metadata.find(kDescription);
  if (entry == model.metadata.end()) return std::nullopt;
  return with_context("the metadata entry 'besra'",
                      [&] { return read_engine(from_base64(entry->second)); });
}

}  // namespace

std::map<std::string, std::string> with_description(Engine engine) {
  engine.built_by = version();
  engine.model.network.layers.clear();
  engine.model.network.weights.clear();
  engine.model.notes.clear();
  engine.model.readings.clear();  // Other tools may edit the network around the description.
  forget_local_paths(engine.model);
  std::map<std::string, std::string> metadata = std::exchange(engine.model.metadata, {});
  // The releases that read up to version 1 take only the model from a description.
  metadata[kDescription] = to_base64(encode_engine(engine, engine.inputs.empty() ? 1 : 2));
  return metadata;
}

std::optional<Engine> take_description(Model& model) {
  std::optional<Engine> engine = description_of(model);
  if (!engine) return engine;
  const bool is_current = fits(engine->model, model);
  if (is_current || !engine->model.settled) model.metadata.erase(kDescription);
  return is_current ? engine : std::nullopt;
}

bool adopt_description(Model& model) {
  std::optional<Engine> engine = description_of(model);
  if (!engine || !fits(engine->model, model)) return false;
  Model& described = engine->model;
  if (described.settled)
    model.notes.push_back("pre-processing, head and labels: as exported from " + described.format);
  described.format = std::move(model.format);
  described.network = std::move(model.network);
  described.metadata = std::move(model.metadata);
  described.notes = std::move(model.notes);
  described.readings.clear();
  model = std::move(described);
  return model.settled;
}

}  // namespace besra
