#include "runtime/prompt_encoder.hpp"

#include <unordered_map>

#include "backends/registry/registry.hpp"
#include "core/log.hpp"

namespace besra {
namespace {

constexpr std::size_t kCachedPromptSets = 64;

Options for_text(const Options& options) {
  return {.backend = options.backend == kReferenceBackend ? options.backend : "",
          .threads = options.threads,
          .performance = options.performance};
}

/// YOLOE's adapter multiplies one half of a layer's result by the SiLU of the other half. No CLIP
/// does that.
bool has_gated_unit(const Network& network) {
  std::unordered_map<std::string_view, std::string_view> makers;
  for (const Layer& layer : network.layers) {
    if (layer.type == "Mul" && layer.inputs.size() == 2) {
      for (const int side : {0, 1}) {
        const std::string_view half = makers[layer.inputs[side]];
        const std::string_view gate = makers[layer.inputs[1 - side]];
        if ((half == "Split" || half == "Slice") && (gate == "Mul" || gate == "Swish")) return true;
      }
    }
    for (const std::string& output : layer.outputs) makers[output] = layer.type;
  }
  return false;
}

RunTensors running(NetworkRunner& runner) {
  return [&runner](std::span<const Tensor> inputs) {
    std::vector<Tensor> outputs;
    runner.run(inputs, outputs);
    return outputs;
  };
}

}  // namespace

PromptEncoder::PromptEncoder(const Model& model, const Options& options)
    : model_(model),
      split_(split_text(model)),
      text_("its text part", split_.text, for_text(options)) {
  cache_.reserve(kCachedPromptSets);
  if (!model.text->encoder) return;
  encoder_.emplace("its text encoder", *model.text->encoder, for_text(options));
  // YOLO-World's neck has weights for the text, so a YOLO without any is a YOLOE.
  const bool lacks_adapter = model.head.family.starts_with("yolo") && !split_.transforms_text;
  require(!lacks_adapter || has_gated_unit(*model.text->encoder), ErrorCode::kInvalidArgument,
          "it is a YOLOE without its text adapter (reprta), and the text encoder lacks that too: "
          "export the model with predict(x, tpe=txt_feats), or the encoder with the adapter");
}

std::shared_ptr<const EncodedPrompts> PromptEncoder::encode(const Prompts& prompts) {
  const std::shared_ptr<Entry> entry = [&] {
    const std::lock_guard lock(mutex_);
    return cache_.get(prompts, [] { return std::make_shared<Entry>(); });
  }();
  const std::lock_guard lock(entry->mutex);
  if (!entry->encoded) {
    log_at(LogLevel::kDebug, "encoding {} prompts", prompts.size());
    entry->encoded = std::make_shared<const EncodedPrompts>(encode_prompts(
        model_, split_, prompts, encoder_ ? running(*encoder_) : nullptr, running(text_)));
  }
  return entry->encoded;
}

Model PromptEncoder::specialized(const EncodedPrompts& encoded) const {
  return besra::specialized(model_, split_, encoded);
}

Model specialized_for_defaults(Model model, const Options& options) {
  if (!model.settled || !takes_prompts(model)) return model;
  PromptEncoder encoder(model, options);
  return encoder.specialized(*encoder.encode(example_prompts(model)));
}

Model with_fixed_prompts(Model model, const Options& options) {
  if (!model.settled || !takes_prompts(model)) return model;
  return with_fixed_text(specialized_for_defaults(std::move(model), options));
}

}  // namespace besra
