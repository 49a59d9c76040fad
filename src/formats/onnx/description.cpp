#include "formats/onnx/description.hpp"

#include <sodium.h>

#include "besra/version.hpp"
#include "core/log.hpp"
#include "formats/engine/engine.hpp"

namespace besra {
namespace {

constexpr const char* kKey = "besra";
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

}  // namespace

std::map<std::string, std::string> with_description(const Model& model) {
  Engine engine{.built_by = std::string(version()), .model = model};
  engine.model.network.layers.clear();
  engine.model.network.weights.clear();
  engine.model.notes.clear();  // They name the exporter's own files.
  std::map<std::string, std::string> metadata = std::exchange(engine.model.metadata, {});
  metadata[kKey] = to_base64(encode_engine(engine));
  return metadata;
}

bool adopt_description(Model& model) {
  const auto entry = model.metadata.extract(kKey);
  if (entry.empty()) return false;
  Model described = with_context("the metadata entry 'besra'",
                                 [&] { return read_engine(from_base64(entry.mapped())).model; });
  if (!agree(described.network.inputs, model.network.inputs) ||
      !agree(described.network.outputs, model.network.outputs)) {
    warn("{}", model.notes.emplace_back("the inputs or outputs have changed since Besra exported "
                                        "this model, so what it recorded then is not used"));
    return false;
  }
  model.notes.push_back("pre-processing, head and labels: as exported from " + described.format);
  described.format = std::move(model.format);
  described.network = std::move(model.network);
  described.metadata = std::move(model.metadata);
  described.notes = std::move(model.notes);
  model = std::move(described);
  return true;
}

}  // namespace besra
